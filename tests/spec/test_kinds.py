"""A new job kind is its spec, its objective and one table entry. They are added here to a copy of the source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import prefloop
import prefloop_worker
from prefloop.cli.launcher import running_platform
from prefloop.client import Client
from prefloop.errors import SpecError
from tests.support.servers import NO_COMPILER
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

TOY = Path(__file__).with_name("toy_kind")
ENTRY = """
from prefloop.spec.kinds.parrot import ParrotJob

KINDS = {
    "parrot": Kind(
        ParrotJob,
        "prefloop_worker.training.kinds.parrot:ParrotObjective",
        reads=("labels", "pairs"),
        makes="policy",
        title="Parrot",
        summary="Say it again.",
        method="A parrot, taught by rote",
        figures=[Figure("kl", "Distance flown")],
        charts=[Chart("Squawks", "They should die down.", both("loss"))],
    ),
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("source")
    for package in (prefloop, prefloop_worker):
        shutil.copytree(package.__path__[0], root / package.__name__)
    shutil.copy(TOY / "spec.py", root / "prefloop/spec/kinds/parrot.py")
    shutil.copy(TOY / "objective.py", root / "prefloop_worker/training/kinds/parrot.py")
    table = root / "prefloop/spec/kinds/__init__.py"
    table.write_text(table.read_text().replace("\nKINDS = {\n", ENTRY))
    return root


@pytest.fixture(scope="module")
def platform(source, tmp_path_factory):
    environment = NO_COMPILER | {"PYTHONPATH": str(source), "PREFLOOP_MODEL_DIRS": str(source)}
    with running_platform(tmp_path_factory.mktemp("home"), reward_server=False, environment=environment) as platform:
        yield platform


@pytest.fixture(scope="module")
def client(platform):
    """It has no such kind, like a client that is older than its server."""
    with Client(platform.url) as client:
        yield client


@pytest.fixture(scope="module")
def spec(source, client):
    return {
        "kind": "parrot",
        "model": {"base": str(tiny_model(source / "base")), "lora": {"r": 4}},
        "data": {"train": client.upload(pair_rows()).id, "eval_fraction": 0.25, "max_length": 64},
        "train": {"max_steps": 4, "batch_size": 64, "learning_rate": 0.01},
        "generation": {"max_new_tokens": 4},
    }


@pytest.fixture(scope="module")
def job(client, spec):
    return client.wait(client.submit(spec))


def test_it_trains_on_unpaired_rows_and_publishes_with_its_own_card(client, job, tmp_path):
    loss = client.metrics(job)["train/loss"]
    assert loss.steps == [1, 2, 3, 4] and loss.values[-1] < loss.values[0]
    assert job.result.metrics["start_kl"] == 0 != job.result.metrics["kl"]
    assert "data_unpaired" in [event.code for event in client.events(job)]
    assert client.get_version("parrot").kind == "policy"
    assert "A parrot, taught by rote" in (client.download_model("parrot", tmp_path / "model") / "README.md").read_text()


def test_it_resumes(client, spec):
    first = client.wait(client.submit(spec | {"name": "longer"}))
    assert client.wait(client.resume(first, max_steps=6)).result.metrics["steps"] == 6
    assert [event.data["step"] for event in client.events(first) if event.code == "restored"] == [4]


def test_the_api_checks_previews_and_describes_it(platform, client, spec, job):
    prompts = client.upload([{"prompt": "Hello"}]).id
    faults = {
        "parrot.scorn": {"parrot": {"scorn": -1}},
        "data.train": {"data": {"train": prompts}},
        "judge.model": {"judge": {"model": job.result.model}},
    }
    for field, change in faults.items():
        with pytest.raises(SpecError) as raised:
            client.submit(spec | change)
        assert raised.value.param == field
    assert "labelled completions" in client.dry_run(spec).preview.datasets[0].summary
    schema = httpx.get(f"{platform.url}/v1/spec/schema", timeout=240).json()
    assert "scorn" in schema["$defs"]["ParrotOptions"]["properties"]
    assert "ParrotJob" in httpx.get(f"{platform.url}/openapi.json", timeout=240).json()["components"]["schemas"]
    assert 'prefloop_jobs{kind="parrot",status="failed"} 0' in httpx.get(f"{platform.url}/metrics", timeout=240).text


def test_the_command_lists_it(source, platform, job):
    command = [sys.executable, "-c", "from prefloop.cli.main import main; main()", "jobs", "list", "--kind", "parrot"]
    environment = os.environ | {"PYTHONPATH": str(source), "PREFLOOP_URL": platform.url, "COLUMNS": "200"}
    assert job.id in subprocess.check_output(command, env=environment, text=True)


@pytest.mark.slow
def test_the_dashboard_shows_and_offers_it(page, platform, job):
    page.goto(f"{platform.url}/#/jobs/{job.id}")
    expect(page.get_by_text("They should die down.")).to_be_visible()
    expect(page.locator(".stat")).to_contain_text("Distance flown")
    page.goto(f"{platform.url}/#/new")
    page.get_by_role("button", name="Say it again.").click()
    expect(page.get_by_label("scorn")).to_be_visible()
    assert page.errors == []
