"""Prefloop as people install it, run from outside the checkout."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.deployment.support.installs import PROJECT, Install, checked, commit_sources
from tests.deployment.support.jobs import PAIRS, REPLIES, tiny_spec
from tests.support.servers import free_port
from tests.support.stand_ins import stand_in_models
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return commit_sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("dist")
    checked(sys.executable, "-m", "build", "--no-isolation", f"--outdir={folder}", sources)  # by way of the sdist
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def client(tmp_path_factory, wheel):
    return Install(tmp_path_factory.mktemp("client"), wheel.as_uri())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, rows in {"pairs.jsonl": PAIRS, "replies.jsonl": REPLIES}.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "job.json").write_text(json.dumps(tiny_spec("reward_model", tiny_model(folder / "base"), "pairs.jsonl")))
    return folder


@pytest.fixture
def ports():
    return {"api": free_port(), "reward": free_port()}


@pytest.fixture
def variables(tmp_path, files, ports):
    return {
        "PREFLOOP_HOME": tmp_path / "home",
        "PREFLOOP_MODEL_DIRS": files,
        "PREFLOOP_URL": f"http://127.0.0.1:{ports['api']}",
        "PREFLOOP_REWARD_URL": f"http://127.0.0.1:{ports['reward']}",
    }


def train_and_score(install, files, variables):
    job = json.loads(install.run("prefloop", "submit", files / "job.json", "--wait", "--json", **variables))
    rows = install.run("prefloop", "score", job["result"]["model"], files / "replies.jsonl", **variables)
    return [json.loads(row)["score"] for row in rows.splitlines()]


def test_the_wheel_holds_every_file_of_the_four_packages(sources, wheel):
    expected = set()
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        folder = sources / package
        expected |= {file.relative_to(folder.parent).as_posix() for file in folder.rglob("*") if file.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_base_install_has_the_client_and_every_commands_help_without_torch(client, files):
    assert [client.location(module) for module in ("torch", "fastapi", "celery")] == ["", "", ""]
    assert Path(client.location("prefloop.client")).is_relative_to(client.folder)
    assert "reward-server" in client.run("prefloop", "--help")
    assert json.loads(client.run("prefloop", "data", "inspect", files / "pairs.jsonl", "--json"))["rows"] == len(PAIRS)


@pytest.mark.parametrize("command", ["api", "worker", "reward-server", "doctor"])
def test_the_base_install_names_the_extra_that_a_service_needs(client, command):
    done = subprocess.run(["prefloop", command], capture_output=True, text=True, timeout=240, **client.options({}))
    assert done.returncode == 1
    assert f"[{command.replace('doctor', 'worker')}]" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_wheel_runs_a_job_with_each_service_on_its_own_extra(tmp_path, wheel, client, files, ports, variables):
    extras = ("api", "worker", "reward-server")
    api, worker, scorer = (Install(tmp_path / extra, wheel.as_uri(), extra) for extra in extras)
    assert (api.location("torch"), worker.location("fastapi"), scorer.location("sqlalchemy")) == ("", "", "")
    assert Path(worker.location("prefloop_worker")).is_relative_to(worker.folder)
    with (
        api.serving("api", f"--port={ports['api']}", ready=[variables["PREFLOOP_URL"]], **variables),
        worker.serving("worker", **variables),
        scorer.serving(
            "reward-server", f"--port={ports['reward']}", ready=[variables["PREFLOOP_REWARD_URL"]], **variables
        ),
    ):
        dry_run = json.loads(client.run("prefloop", "submit", files / "job.json", "--dry-run", "--json", **variables))
        assert dry_run["preview"]["datasets"][0]["examples"]  # the tokenizer ran, without torch
        good, bad = train_and_score(client, files, variables)
    assert good > bad


def test_an_install_from_git_runs_the_demo_and_leaves_nothing_behind(tmp_path, sources):
    # The pip that comes with Python 3.11 refuses such a URL unless it has a host.
    install = Install(tmp_path / "all", f"git+{sources.as_uri().replace('://', '://localhost')}", "all")
    assert Path(install.location("prefloop_worker")).is_relative_to(install.folder)
    (scratch := tmp_path / "scratch").mkdir()

    printed = install.run(
        "prefloop",
        "demo",
        TMPDIR=scratch,
        COLUMNS=1000,
        PREFLOOP_MODEL_DIRS=stand_in_models(tmp_path / "models"),
        PREFLOOP_DATABASE_URL=f"sqlite:///{tmp_path / 'deployment.db'}",
    )

    assert len(re.findall(r"^[+-]\d+\.\d\d +I thought this film was", printed, re.MULTILINE)) == 2
    assert len(re.findall(r"^before .*\nafter ", printed, re.MULTILINE)) == 6
    table = re.findall(r"^(\S+) .* \d+% +\d+% *$", printed, re.MULTILINE)
    assert table == ["demo-bot@1", "demo-reward@1", "demo-bot@2"]
    assert re.search(r"Asked as demo-bot@prod, demo-bot@[12] replies:\nI thought this film was", printed)
    assert not list(scratch.glob("prefloop-demo-*"))
    assert not (tmp_path / "deployment.db").exists()
