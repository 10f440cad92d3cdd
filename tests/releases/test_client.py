"""A program that was written against a release works with today's servers, on that release's client and on today's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import prefloop
from tests.releases.support.release import BASE_MODEL
from tests.releases.support.services import running_services

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).with_name("client_program.py")


@pytest.fixture(scope="module")
def servers(release, tmp_path_factory):
    """On an empty home, with the release's base model."""
    folder = tmp_path_factory.mktemp("client")
    release.unpack("sqlite", folder / "frozen")
    (folder / "frozen/hub").rename(folder / "hub")
    with running_services(folder) as services, services.worker():
        yield services


@pytest.mark.parametrize("client", ["frozen", "today"])
def test_the_program_works(release, servers, client, tmp_path):
    source = release.client if client == "frozen" else Path(prefloop.__file__).parents[1]
    environment = os.environ | {
        "PYTHONPATH": str(source),
        "PREFLOOP_HOME": str(tmp_path),
        "PREFLOOP_URL": str(servers.api.base_url),
        "PREFLOOP_REWARD_URL": str(servers.rewards.base_url),
    }
    command = [sys.executable, "-P", PROGRAM, BASE_MODEL, client]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    imported = run.stdout.splitlines()
    assert imported
    assert [file for file in imported if not Path(file).is_relative_to(source)] == []
