"""`submit --set`, `submit --sweep`, `jobs compare`, and what `jobs` says of publishing and promotion."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from prefloop.client import Client
from prefloop.client.submitting import SweepInterrupted
from prefloop.errors import SpecError
from prefloop.jobs.queue.endings import end_succeeded
from prefloop.jobs.queue.leases import releasing
from prefloop.jobs.queue.queries import list_jobs
from prefloop.spec.records import JobResult, Promotion
from tests.support.api import PAIRS, Run, running_api, spec_for
from tests.support.published import register
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model


@pytest.fixture
def api(settings, monkeypatch):
    with running_api(settings) as api:
        monkeypatch.setenv("PREFLOOP_URL", api.url)
        yield api


@pytest.fixture
def client(api):
    with Client(api.url, retries=0) as client:
        yield client


@pytest.fixture
def spec(tmp_path):
    tiny_model(tmp_path / "base")
    (tmp_path / "pairs.json").write_text(json.dumps(PAIRS))
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec_for("pairs.json", model={"base": str(tmp_path / "base")})))
    return tmp_path / "spec.yaml"


def succeed(run, accuracy, promotion=None):
    with releasing(run.store, run.lease) as (connection, job):
        end_succeeded(connection, job.id, JobResult(model=None, metrics={"accuracy": accuracy}, promotion=promotion))


def test_a_grid_is_queued_over_one_upload_and_only_once_under_a_key(prefloop, api, client, spec):
    earlier = api.submit()
    arguments = ["submit", spec, "--idempotency-key", "monday", "--after", earlier, "--set", "train.max_grad_norm=null"]
    arguments += [
        "--sweep",
        "train.learning_rate=1e-4,3e-4",
        "--sweep",
        "model.lora.targets=[q_proj, v_proj],all-linear",
    ]
    ids = prefloop(*arguments).out.split()
    specs = [client.get_job(each).spec for each in ids]
    assert [(each["train"]["learning_rate"], each["model"]["lora"]["targets"]) for each in specs] == [
        (rate, targets) for rate in (1e-4, 3e-4) for targets in (["q_proj", "v_proj"], "all-linear")
    ]
    assert [each["name"] for each in specs] == [f"rm-sweep-{n}" for n in (1, 2, 3, 4)]
    assert all(each["after"] == [earlier] and each["train"]["max_grad_norm"] is None for each in specs)
    assert [job["id"] for job in json.loads(prefloop(*arguments, "--json").out)] == ids
    assert len(client.list_datasets()) == 2


def test_a_dry_run_or_a_point_that_the_server_refuses_leaves_nothing(prefloop, client, spec):
    runs = json.loads(prefloop("submit", spec, "--sweep", 'wandb.run_name="a,b",c', "--dry-run", "--json").out)
    assert [run["spec"]["wandb"]["run_name"] for run in runs] == ["a,b", "c"]
    assert "rm-sweep-2: train.seed=7" in prefloop("submit", spec, "--sweep", "train.seed=6,7", "--dry-run").out
    assert "epochs: 3" in prefloop("submit", spec, "--set", "train.epochs=3", "--dry-run").out
    refused = prefloop("submit", spec, "--sweep", f"model.base={spec.with_name('base')},gone@1")
    assert "With model.base=gone@1" in refused.err
    assert client.list_jobs() == client.list_datasets() == []


@pytest.mark.parametrize(
    "flags", [["--set", "name"], ["--set", "name="], ["--sweep", "name=a,[b"], ["--set", "a=\udcff"]]
)
def test_a_malformed_flag_is_named(prefloop, flags):
    outcome = prefloop("submit", "spec.yaml", *flags)
    assert outcome.status == 1
    assert outcome.err.startswith(f"Error: {flags[0]} ")


def test_a_sweep_that_fails_midway_says_what_was_queued(api, client, spec):
    other = api.upload()
    with pytest.raises(SweepInterrupted, match="1 of 2 jobs were queued") as stopped:
        client.sweep(spec, {"data.eval": [None, other]}, on_queued=lambda job, point: client.delete_dataset(other))
    (job,) = client.list_jobs()
    assert job.id == stopped.value.jobs[0].id
    assert job.id in stopped.value.message
    assert client.get_dataset(job.spec["data"]["train"])


def test_waiting_for_a_sweep_compares_its_jobs_and_fails_if_one_does(prefloop, api, spec):
    def work():
        wait_until(lambda: len(list_jobs(api.store).data) == 3)
        succeed(Run(api.store), 0.6)
        Run(api.store).fail("[red]It diverged.\x1b[2J")
        succeed(Run(api.store), 0.7)

    with ThreadPoolExecutor() as pool:
        pool.submit(work)
        waited = prefloop("submit", spec, "--sweep", "train.epochs=11,12,13", "--wait")
    ids, shown = waited.out.split()[:3], " ".join(waited.out.split())
    assert waited.status == 1
    assert ids[1] in waited.err.splitlines()[-1]
    for part in (
        f"{ids[1]} #2 failed",
        f"{ids[2]} #3 best succeeded",
        "#3 best 13",
        "#1 0.6",
        "[red]It diverged.\\x1b",
    ):
        assert part in shown


def test_two_uploads_of_the_same_rows_are_the_same_data(prefloop, api):
    runs = [api.start(), api.start(), api.start(data={"train": api.upload(PAIRS[1:])})]
    for run, accuracy in zip(runs, (0.7, 0.6, 0.9), strict=True):
        succeed(run, accuracy)
    ids = [run.job_id for run in runs]
    assert json.loads(prefloop("jobs", "compare", *ids[:2], "--json").out)["best"] == ids[0]
    assert "they differ in data.train" in prefloop("jobs", "compare", *ids).out


def test_publishing_again_says_that_nothing_changed_and_a_promotion_is_shown(prefloop, api):
    run = api.start()
    for step in (1, 2):
        run.checkpoint(step)
        assert prefloop("jobs", "publish", run.job_id, "--step", step).err == ""
    again = prefloop("jobs", "publish", run.job_id, "--step", 1)
    assert again.out == "rm@1\n"
    assert "`rm` still means rm@2" in again.err
    succeed(run, 0.5, Promotion(alias="rm@prod", moved=False, holder="rm@1", message="It is no better."))
    assert all("It is no better." in prefloop("jobs", command, run.job_id).out for command in ("show", "watch"))


def test_the_jobs_of_a_gated_sweep_all_start_from_the_same_version(api, client, tmp_path):
    register(api.store, "rm", tiny_model(tmp_path / "base"))
    client.set_alias("rm@1", "prod")
    spec, grid = spec_for(api.upload(), model={"base": "rm@prod"}, promote={"alias": "prod"}), {"train.seed": [1, 2]}
    jobs = client.sweep(spec, grid)
    assert [job.spec["model"]["base"] for job in jobs] == ["rm@1", "rm@1"]
    assert [run.spec["model"]["base"] for run in client.dry_run_sweep(spec, grid)] == ["rm@1", "rm@1"]
    with pytest.raises(SpecError, match=r"model\.base: Both `after`"):
        client.sweep(spec, grid, after=jobs)
