"""Against the real library. Its only address is a loopback port that the test holds."""

import json
import os
import socket
import struct
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from prefloop.errors import TrainingError
from prefloop_worker.protocol import Alive, ArtifactSaved, Finished, Metrics, Stopped
from prefloop_worker.training.core import wandb_mirror
from prefloop_worker.training.core.wandb_mirror import mirrored
from tests.support.datasets import store_rows
from tests.support.platform import running_stack
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model
from tests.support.training import attempt, pair_rows, train

KEY = "0123456789abcdef" * 2 + "01234567"
BLOCK_BYTES, HEADER_BYTES = 32768, 7


@pytest.fixture(autouse=True)
def port(tmp_path, monkeypatch):
    """Closed, until a test makes it listen."""
    before = dict(os.environ)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{held.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("WANDB_") or name.lower().endswith("_proxy")]:
            del os.environ[name]
        (tmp_path / "user").mkdir()
        os.environ.update(
            HOME=str(tmp_path / "user"),
            WANDB_BASE_URL=address,
            WANDB__STATS_COREWEAVE_METADATA_BASE_URL=address,
            WANDB_ERROR_REPORTING="false",
        )
        monkeypatch.setattr(wandb_mirror, "HURRIED_FINISH_SECONDS", 60)
        yield held
    for thread in threading.enumerate():
        if thread.name == "wandb-mirror":
            thread.join(120)
    os.environ.clear()
    os.environ.update(before)


def records(job, kind):
    """One kind of record from the offline run's log, which is framed as LevelDB's is."""
    from wandb.proto.wandb_internal_pb2 import Record

    (event,) = job.events("wandb_run")
    (path,) = Path(event.data["folder"]).glob("*.wandb")
    content, at, pending, found = path.read_bytes(), HEADER_BYTES, b"", []
    while at + HEADER_BYTES <= len(content):
        length, part = struct.unpack_from("<HB", content, at + 4)
        at += HEADER_BYTES + length
        pending += content[at - length : at]
        if part in (1, 4):  # whole, or last
            found.append(Record.FromString(pending))
            pending = b""
        if -at % BLOCK_BYTES < HEADER_BYTES:
            at += -at % BLOCK_BYTES
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(job):
    return [values(row.item) for row in records(job, "history")]


def summary(job):
    return values(item for record in records(job, "summary") for item in record.update)


def bare_job(settings, **wandb):
    return attempt(settings, {"kind": "evaluate", "model": {"base": "rm"}, "data": {"eval": "ds_1"}, "wandb": wandb})


def send(job, *reports):
    with mirrored(job, job.task, job.settings, is_main=True) as link:
        for report in reports:
            link.report(report)
    return job


LOSS, DONE = Metrics(step=3, values={"train/loss": 0.5}), Finished(publish_step=None, metrics={"accuracy": 0.75})


def test_an_offline_run_holds_the_config_metrics_plots_tables_and_result_but_no_secret(settings, tmp_path):
    os.environ.update(WANDB_API_KEY=KEY, HF_TOKEN="hf_a_secret_token")
    spec = {
        "kind": "reward_model",
        "model": {"base": str(tiny_model(tmp_path / "base"))},
        "data": {"train": store_rows(settings, pair_rows(12)), "eval_fraction": 0.3},
        "train": {"max_steps": 3, "batch_size": 4},
        "wandb": {"project": "films", "entity": "team", "run_name": "first try", "mode": "offline"},
    }
    job = train(settings, spec)

    run = records(job, "run")[0]
    assert (run.project, run.entity, run.display_name, run.run_id) == ("films", "team", "first try", job.task.job_id)
    assert values(run.config.update)["train"]["max_steps"] == 3
    assert ("*", "step") in [(metric.glob_name, metric.step_metric) for metric in records(job, "metric")]
    rows = history(job)
    for name in ("train/loss", "eval/accuracy"):
        assert {row["step"]: row[name] for row in rows if name in row} == job.curve(name)
    files = Path(job.events("wandb_run")[0].data["folder"], "files")
    paths = {key.removesuffix(".path"): files / row[key] for row in rows for key in row if key.endswith(".path")}
    plot = job.folder.artifacts / "calibration-eval-step-3.png"
    assert paths["plots/calibration-eval"].read_bytes() == plot.read_bytes()
    samples = [list(row.values()) for row in job.table("samples-eval-step-3")]
    assert json.loads(paths["tables/samples-eval"].read_text())["data"] == samples
    assert (summary(job)["result/accuracy"], summary(job)["outcome"]) == (job.result["accuracy"], "finished")
    assert job.reports[-1].type == "finished"

    assert files.is_relative_to(job.folder.path)
    assert not [path for path in (tmp_path / "user").rglob("*") if "wandb" in str(path.relative_to(tmp_path))]
    written = b"".join(path.read_bytes() for path in (job.folder.path / "wandb").rglob("*") if path.is_file())
    assert KEY.encode() not in written and b"hf_a_secret_token" not in written


def test_steps_that_go_back_are_kept_and_a_bad_artifact_costs_only_itself(settings):
    earlier = Metrics(step=2, values={"train/loss": 0.7})
    job = send(bare_job(settings, mode="offline"), LOSS, ArtifactSaved(name="lost.png", step=3), earlier, Stopped())
    assert [(row["step"], row["train/loss"]) for row in history(job)] == [(3, 0.5), (2, 0.7)]
    assert len(job.events("wandb_incomplete")) == 1
    assert summary(job)["outcome"] == job.reports[-1].type == "stopped"


def test_a_failed_job_keeps_its_error_and_marks_its_run(settings):
    job = bare_job(settings, mode="offline")
    with pytest.raises(TrainingError, match="diverged"), mirrored(job, job.task, settings, is_main=True) as link:
        link.report(LOSS)
        raise TrainingError("diverged")
    assert [record.exit_code for record in records(job, "exit")] == [1]
    assert history(job)[0]["train/loss"] == 0.5


def test_without_a_key_the_run_is_kept_offline(settings):
    job = send(bare_job(settings), LOSS, DONE)
    assert "API key" in job.events("wandb_offline")[0].message
    assert history(job)[0]["train/loss"] == 0.5


def test_a_library_that_cannot_start_leaves_the_job_alone(settings):
    os.environ["WANDB_BASE_URL"] = "not an address"
    job = send(bare_job(settings, mode="offline"), LOSS, DONE)
    assert job.events("wandb_failed") and job.curve("train/loss") == {3: 0.5} and job.reports[-1] == DONE


def test_the_operator_can_switch_it_off(settings):
    os.environ["WANDB_MODE"] = "disabled"
    job = send(bare_job(settings), LOSS, DONE)
    assert [event.code for event in job.of("event")] == ["wandb_disabled"]


def test_only_the_main_rank_mirrors(settings):
    job = bare_job(settings, mode="offline")
    with mirrored(job, job.task, settings, is_main=False) as link:
        assert link is job


@pytest.mark.slow
def test_an_evaluate_job_reaches_both_the_api_and_the_mirror(settings, tmp_path):
    rows = [row | {"topic": ["<b>films</b>", "电影"][index % 2]} for index, row in enumerate(pair_rows(6))]
    spec = {
        "kind": "evaluate",
        "model": {"base": str(tiny_model(tmp_path / "rm", labels=["score"]))},
        "data": {"eval": rows},
        "evaluation": {"subset_column": "topic"},
        "wandb": {"mode": "offline"},
    }
    with running_stack(settings.home, reward_server=False, model_dirs=tmp_path) as stack:
        client = stack.client
        job = client.wait(client.submit(spec))
        events = [event for event in client.events(job) if event.code == "wandb_run"]
        assert job.result.model is None and "eval/subset_accuracy/电影" in client.metrics(job)
        assert client.read_artifact(job, "calibration-eval-step-0.png").startswith(b"\x89PNG")
    mirror = SimpleNamespace(events=lambda code: events)
    assert summary(mirror)["result/accuracy"] == job.result.metrics["accuracy"]


@pytest.mark.slow
def test_the_job_outlives_the_librarys_service(settings):
    job = bare_job(settings, mode="offline")
    with mirrored(job, job.task, settings, is_main=True) as link:
        wait_until(lambda: link.report(Alive()) or job.events("wandb_run"))
        (service,) = [child for child in psutil.Process().children() if child.name() == "wandb-core"]
        service.kill()
        link.report(LOSS)
        link.report(DONE)
    assert job.events("wandb_failed") or job.events("wandb_incomplete")
    assert job.curve("train/loss") == {3: 0.5} and job.reports[-1] == DONE


@pytest.mark.slow
def test_with_the_server_down_the_run_is_kept_offline(settings, monkeypatch):
    os.environ["WANDB_API_KEY"] = KEY
    monkeypatch.setattr(wandb_mirror, "CONNECT_SECONDS", 2)
    job = send(bare_job(settings), LOSS, DONE)
    assert KEY not in job.events("wandb_offline")[0].message
    assert history(job)[0]["train/loss"] == 0.5 and summary(job)["result/accuracy"] == 0.75
    assert job.reports[-1] == DONE


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "limit"), [(DONE, "FINISH_SECONDS"), (Stopped(), "HURRIED_FINISH_SECONDS")])
def test_a_server_that_never_answers_does_not_hold_the_job(settings, port, monkeypatch, ending, limit):
    os.environ["WANDB_API_KEY"] = KEY
    port.listen()
    monkeypatch.setattr(wandb_mirror, "CONNECT_SECONDS", 8)
    monkeypatch.setattr(wandb_mirror, limit, 1)
    job = send(bare_job(settings), LOSS, ending)
    assert "did not finish in time" in job.events("wandb_incomplete")[0].message
    assert job.curve("train/loss") == {3: 0.5} and job.reports[-1] == ending
