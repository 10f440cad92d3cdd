"""The README's and the walk-through's commands, run as they are written, with tiny models in place of the hub's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from prefloop.spec.documents import read_document
from prefloop.spec.kinds import parse_spec
from tests.support.platform import running_stack
from tests.support.stand_ins import stand_in_models

ROOT = Path(__file__).parents[2]
README, WALKTHROUGH = ROOT / "README.md", ROOT / "docs/guides/walkthrough.md"


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for name, text in found if name == language]


def lines_of(program, page):
    lines = (line.partition("#")[0].strip() for block in blocks(page, "sh") for line in block.splitlines())
    return {line for line in lines if line.startswith(f"{program} ")}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return stand_in_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def stack(tmp_path_factory, models):
    """What `make up` starts, on free ports."""
    with running_stack(tmp_path_factory.mktemp("home"), model_dirs=models) as stack:
        yield stack


@pytest.fixture
def run(stack, models, tmp_path):
    """Runs a page's blocks in one shell, in a folder that looks like a checkout, and gives what they print."""
    for name, target in {".venv": sys.prefix, "examples": ROOT / "examples", "services": ROOT / "services"}.items():
        (tmp_path / name).symlink_to(target)
    platform = stack.platform
    variables = {"URL": platform.url, "REWARD_URL": platform.reward_url, "MODEL_DIRS": str(models)}
    environment = os.environ | {f"PREFLOOP_{name}": value for name, value in variables.items()}

    def run(page):
        script = "".join(block for block in blocks(page, "sh") if not block.startswith(("make ", "docker ")))
        script = script.replace("localhost:8000", platform.url).replace("localhost:8001", platform.reward_url)
        script += "".join(f"python - <<'PYTHON'\n{block}PYTHON\n" for block in blocks(page, "python"))
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.slow
def test_the_readme_trains_and_scores(run):
    answer = json.loads(run(README).splitlines()[-1])
    assert answer["model"] == "film-rm@1" and len(set(answer["scores"])) == 2


@pytest.mark.slow
def test_the_walk_through_goes_from_thumbs_to_a_live_and_exported_model(run, stack):
    printed = run(WALKTHROUGH)
    (report,) = blocks(WALKTHROUGH, "")
    assert printed.split()[: len(report.split())] == report.split()
    assert stack.client.get_alias("cheerful", "prod").version == 1
    assert "[{'generated_text': " in printed


def test_make_runs_the_commands_that_the_readme_says():
    lines = lines_of("make", README) | lines_of("make", WALKTHROUGH)
    last = {}
    for line in lines:
        command = [*line.split(), "--dry-run", "--no-print-directory"]
        last[line] = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1].split()[:2]
    assert last == {
        "make demo": [".venv/bin/prefloop", "demo"],
        "make up": [".venv/bin/prefloop", "up"],
        "make test": [".venv/bin/pytest", "-n"],
    }


def test_the_readmes_spec_is_valid():
    (document,) = blocks(README, "yaml")
    assert parse_spec(read_document(document.encode())).promote.alias == "prod"
