import json
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.checkpoints import list_checkpoints
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.metrics import get_metrics
from prefloop.jobs.queue.outputs import find_artifact, list_artifacts
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.registry.versions import list_versions
from prefloop.jobs.store import Store
from prefloop.logs import register_secrets
from prefloop_worker.protocol import Finished
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.outcomes import reserve_result
from prefloop_worker.supervisor.supervisor import Supervisor
from tests.support.jobs import event_codes, expire_lease, publish, save_checkpoint, start, submit, worker
from tests.support.servers import has_ended, wait_until


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    store = Store.open(WorkerSettings(home=tmp_path, lease_seconds=1000))
    reconcile(store)
    yield store
    store.close()


def run_once(store, shutdown=None, devices=1):
    identity = worker(devices=devices)
    if lease := claim_job(store, identity):
        Supervisor(store, store.settings, identity.devices, shutdown or threading.Event(), "scripted_trainer").run(
            lease
        )
    return lease


def run_to_end(store, job_id, devices=1):
    while run_once(store, devices=devices):
        pass
    return get_job(store, job_id)


@contextmanager
def running(store, job_id):
    """The block starts once the trainer has spoken. After it, the attempt has ended and left no process."""
    shutdown = threading.Event()
    thread = threading.Thread(target=run_once, args=(store, shutdown), daemon=True)
    thread.start()
    pids = wait_until(lambda: events(store, job_id, "running"))[0].data["pids"]
    yield shutdown
    thread.join()
    wait_until(lambda: all(map(has_ended, pids)), what="the trainer and its helper to end")


def events(store, job_id, code):
    return [event for event in list_events(store, job_id).data if event.code == code]


def seen(store, job_id):
    return json.loads(find_artifact(store, job_id, "seen.json")[1].read_text())


def attempts_by_step(store, job_id):
    (curve,) = get_metrics(store, job_id)
    assert curve.steps == list(range(1, len(curve.steps) + 1))
    return curve.values


def checkpoint_folders(store, job_id):
    return sorted(path.name for path in store.layout.job(job_id).glob("*/checkpoints/*"))


def test_a_finished_job_is_published_and_its_trainer_saw_no_credentials(store, monkeypatch):
    withheld = ["PREFLOOP_DATABASE_URL", "PREFLOOP_BROKER_URL", "PGPASSWORD", "POSTGRES_PASSWORD", "REDIS_PASSWORD"]
    for name in [*withheld, "PREFLOOP_NOTIFY_SECRET", "PREFLOOP_ALLOWED_NOTIFY_URLS"]:
        monkeypatch.setenv(name, "withheld")
    notify = {"url": "https://chat.example/key"}  # not allowed, so nothing is sent
    job = run_to_end(store, submit(store, name="finish", push_to_hub={"repo": "me/rm"}, notify=notify).id)
    assert (job.status, job.result.model, job.result.metrics) == ("succeeded", "finish@1", {"accuracy": 0.9})
    assert (job.progress.step, job.worker) == (6, None)
    assert event_codes(store, job.id) == ["queued", "started", "checkpoint_saved", "published", "succeeded"]
    assert list_versions(store).data[0].hub_push.status == "queued"
    assert "withheld" not in seen(store, job.id)["environment"].values()
    assert seen(store, job.id)["task"]["spec"]["notify"] is None


def test_a_killed_trainer_goes_on_from_its_last_recorded_checkpoint(store):
    job = run_to_end(store, submit(store, name="killed").id)
    assert (job.status, job.attempt) == ("succeeded", 2)
    assert "killed by SIGKILL" in events(store, job.id, "trainer_crashed")[0].message
    assert attempts_by_step(store, job.id) == [1, 1, 2, 2, 2, 2]
    assert checkpoint_folders(store, job.id) == ["step-2", "step-6"]
    assert [(each.name, each.attempt) for each in list_artifacts(store, job.id)] == [
        ("early.json", 1),
        ("seen.json", 2),
    ]


def test_the_spec_says_how_many_checkpoints_are_kept(store):
    job = run_to_end(store, submit(store, name="killed", train={"keep_checkpoints": 1}).id)
    assert checkpoint_folders(store, job.id) == ["step-6"]


def test_published_models_are_pinned_at_the_first_attempt(store):
    publish(store, "rm")
    fields = {"model": {"base": "rm"}, "rewards": [{"model": "a/b"}, {"model": "rm"}], "judge": {"model": "rm@1"}}
    job_id = submit(store, kind="ppo", name="killed", **fields).id
    run_once(store)
    cancel_job(store, job_id)
    publish(store, "rm")
    resume_job(store, job_id)
    assert run_to_end(store, job_id).pins == dict.fromkeys(["model.base", "rewards.1.model", "judge.model"], "rm@1")
    spec = seen(store, job_id)["task"]["spec"]
    assert [spec["model"]["base"], *(reward["model"] for reward in spec["rewards"])] == ["rm@1", "a/b", "rm@1"]
    assert seen(store, job_id)["environment"]["OMP_WAIT_POLICY"] == os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
    alone = run_to_end(store, submit(store, kind="grpo", name="finish", rewards=[{"rule": "json"}]).id).id
    assert seen(store, alone)["environment"].get("OMP_WAIT_POLICY") == os.environ.get("OMP_WAIT_POLICY")

    error = run_to_end(store, submit(store, model={"base": "rm@9"}).id).error
    assert (error.code, error.param) == ("model_not_found", "model.base")


@pytest.mark.parametrize(("fits", "status"), [(16, "succeeded"), (1, "failed")])
def test_running_out_of_memory_halves_the_budget_while_that_can_help(store, fits, status):
    job = run_to_end(store, submit(store, name="memory", train={"batch_size": fits}).id)
    assert [event.data["token_budget"] for event in events(store, job.id, "out_of_memory")] == [32, 16]
    assert job.status == status


@pytest.mark.parametrize(("outages", "status"), [(2, "succeeded"), (3, "failed")])
def test_an_outage_is_waited_out_with_growing_pauses_while_the_retries_last(store, outages, status):
    store.settings.max_retries = 2
    job_id = submit(store, name="outage", train={"batch_size": outages}).id
    for pause in (15, 30):
        job = run_to_end(store, job_id)
        assert job.status == "queued" and "after a pause" in job.waiting.message
        assert f"503. The job is tried again in {pause} s" in events(store, job_id, "service_unavailable")[-1].message
        with store.database.write() as connection:
            connection.execute(jobs.update().values(retry_at=jobs.c.retry_at - pause))
    job = run_to_end(store, job_id)
    assert (job.status, job.attempt) == (status, 3)
    if status == "failed":
        assert (job.error.code, job.error.message) == ("unavailable", "The hub answered 503.")
        resume_job(store, job_id)
        assert run_to_end(store, job_id).status == "succeeded"


def test_bad_input_is_not_retried_and_no_secret_is_stored(store, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-secret-of-the-worker")
    register_secrets(store.settings)
    job = run_to_end(store, submit(store, name="invalid").id)
    assert (job.attempt, job.error.message, job.error.param) == (1, "Row 3 holds [redacted].", "data.train")
    (odd,) = events(store, job.id, "odd")
    assert odd.message.endswith(" [redacted]")
    assert odd.data == {"a": ["[redacted]", None, "p"]}
    log = store.layout.attempt(job.id, 1).log.read_text()
    assert "the token is [redacted]" in log
    assert "a-secret" not in log


def test_a_bug_is_a_sentence_in_the_job_and_a_traceback_in_the_log(store):
    job = run_to_end(store, submit(store, name="bug").id)
    assert (job.attempt, job.error.code) == (1, "internal_error")
    assert "Traceback" not in job.error.message
    assert "return 1 / 0" in store.layout.attempt(job.id, 1).log.read_text()


@pytest.mark.parametrize("reason", ["cancel", "shutdown"])
def test_a_trainer_that_must_stop_saves_a_checkpoint_first(store, reason):
    job_id = submit(store, name="obedient").id
    with running(store, job_id) as shutdown:
        cancel_job(store, job_id) if reason == "cancel" else shutdown.set()
    assert get_job(store, job_id).status == {"cancel": "cancelled", "shutdown": "queued"}[reason]
    assert [checkpoint.step for checkpoint in list_checkpoints(store, job_id)] == [3]
    if reason == "cancel":
        resume_job(store, job_id)
    assert run_to_end(store, job_id).status == "succeeded"
    assert attempts_by_step(store, job_id) == [1, 1, 1, 2, 2, 2]


def test_a_trainer_that_is_still_loading_is_not_waited_for(store):
    store.settings.stop_grace_seconds = 10_000
    job_id = submit(store, name="loading").id
    with running(store, job_id):
        cancel_job(store, job_id)
    assert get_job(store, job_id).status == "cancelled"


@pytest.mark.slow
def test_a_trainer_that_will_not_stop_is_killed_after_its_grace(store):
    store.settings.stop_grace_seconds = 0.2
    job_id = submit(store, name="stuck").id
    with running(store, job_id):
        cancel_job(store, job_id)
    assert event_codes(store, job_id)[-2:] == ["stopped_without_checkpoint", "cancelled"]


@pytest.mark.slow
def test_a_job_fails_at_its_time_limit_and_gets_as_long_again_when_resumed(store):
    job = run_to_end(store, submit(store, name="loading", time_limit_seconds=1).id)
    assert (job.status, job.error.code) == ("failed", "time_limit")
    assert resume_job(store, job.id).status == "queued"


@pytest.mark.slow
def test_a_stalled_trainer_is_ended_with_its_stack_in_the_log(store):
    store.settings.stall_seconds, store.settings.max_retries = 1, 0
    job = run_to_end(store, submit(store, name="stuck").id)
    assert job.error.code == "trainer_stalled"
    assert "in stuck" in store.layout.attempt(job.id, 1).log.read_text()


@pytest.mark.slow
def test_a_supervisor_that_has_lost_its_lease_ends_its_trainer_and_writes_nothing(store):
    job_id = submit(store, name="stuck").id
    with running(store, job_id):
        wait_until(
            lambda: (expire_lease(store, job_id), reconcile(store), get_job(store, job_id).status == "queued")[2]
        )
        successor = claim_job(store, worker("worker_2"))
    job = get_job(store, job_id)
    assert (job.status, job.attempt, job.worker) == ("running", successor.attempt, "worker_2")


@pytest.mark.parametrize("renamed", [False, True])
def test_a_crash_while_publishing_costs_no_training_and_makes_one_version(store, renamed):
    lease = start(store, name="bug")  # which would fail if a trainer were started
    save_checkpoint(store, lease, 6)
    reservation = reserve_result(store, lease, Finished(publish_step=6, metrics={"accuracy": 0.9}))
    if renamed:
        reservation.write(store)
    expire_lease(store, lease.job_id)
    reconcile(store)
    job = run_to_end(store, lease.job_id)
    assert (job.result.model, job.result.metrics) == ("bug@1", {"accuracy": 0.9})
    assert store.storage.model_versions("bug") == [version.version for version in list_versions(store).data] == [1]


@pytest.mark.slow
def test_a_dead_rank_is_a_crash_and_any_ranks_error_is_the_jobs(store):
    job = run_to_end(store, submit(store, name="ranks", resources={"devices": 2}).id, devices=2)
    assert len(events(store, job.id, "trainer_crashed")) == 1
    assert (job.attempt, job.error.message) == (2, "Rank 1 met a bad row.")
