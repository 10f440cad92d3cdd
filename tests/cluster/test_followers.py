"""Two supervisors under one attempt, through torchrun, with trainers that have no model."""

import os
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from prefloop.errors import InvalidInput
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.nodes import find_node_lease
from prefloop.jobs.queue.outputs import JobLog
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import resume_job
from prefloop.jobs.store import Store
from prefloop.jobs.workers import list_workers, report_in
from prefloop_worker.service import WorkerService
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.follower import Follower
from prefloop_worker.supervisor.supervisor import Supervisor
from tests.support.jobs import event_codes, submit, worker
from tests.support.servers import Postgres, has_ended, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def scripted_trainer(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "worker"), prepend=os.pathsep)


@pytest.fixture
def store(tmp_path):
    store = Store.open(WorkerSettings(home=tmp_path, lease_seconds=1000))
    yield store
    store.close()


@contextmanager
def attempt(store):
    """Gives node 1's shutdown. Afterwards the attempt has ended, and both workers are free."""
    first, second = (worker(f"worker_{number}", 2) for number in range(2))
    report_in(store, first)
    report_in(store, second)
    leader, other = (
        Supervisor(store, store.settings, first.devices, threading.Event(), "scripted_trainer") for _ in range(2)
    )
    threads = [threading.Thread(target=leader.run, args=(claim_job(store, first),), daemon=True)]
    threads.append(threading.Thread(target=Follower(other, find_node_lease(store, second.id)).run, daemon=True))
    for thread in threads:
        thread.start()
    yield other.shutdown
    for thread in threads:
        thread.join()
    assert [each.status for each in list_workers(store)] == ["idle", "idle"]


def test_a_further_nodes_crash_is_retried_and_its_errors_fail_the_job_by_name(store):
    job_id = submit(store, name="nodes", resources={"nodes": 2, "devices": 2}).id
    with attempt(store):
        pass
    crash = list_events(store, job_id).data[-1]
    assert crash.code == "trainer_crashed" and crash.message.startswith("Node 1, on localhost: One of the trainer's")
    with attempt(store):
        pass
    error = get_job(store, job_id).error
    assert (error.code, error.param, error.message) == (
        "invalid_data",
        "data.train",
        "Node 1, on localhost: Row 3 is bad.",
    )
    resume_job(store, job_id)
    with attempt(store):
        pass
    assert get_job(store, job_id).error.code == "internal_error"
    logs = [b"".join(JobLog(store, job_id, node).read_from(0)) for node in (0, 1)]
    assert [log.count(b"This is node 1.") for log in logs] == [0, 3]


def test_a_further_node_that_shuts_down_makes_the_job_save_and_go_on_without_a_retry(store):
    job_id = submit(store, name="nodes_obey", resources={"nodes": 2}).id
    with attempt(store) as shutdown:
        wait_until(lambda: "running" in event_codes(store, job_id))
        shutdown.set()
    assert event_codes(store, job_id)[-2:] == ["checkpoint_saved", "requeued"]


def test_a_node_lost_while_the_database_is_down_is_not_taken_for_a_bug(tmp_path):
    with Postgres() as postgres:
        settings = WorkerSettings(home=tmp_path, database_url=postgres.create_database(), lease_seconds=1000)
        with closing(Store.open(settings)) as store:
            job_id = submit(store, name="nodes_part", resources={"nodes": 2}).id
            with attempt(store):
                wait_until(lambda: "running" in event_codes(store, job_id))
                rank, _ = list_events(store, job_id).data[-1].data["pids"]
                postgres.stop()
                (store.layout.attempt(job_id, 1).path / "parted").touch()
                wait_until(lambda: has_ended(rank))
                postgres.start()
            assert (get_job(store, job_id).status, event_codes(store, job_id)[-1]) == ("queued", "worker_lost")


def test_an_address_that_is_not_this_machines_stops_the_worker(store):
    settings = WorkerSettings(home=store.settings.home, node_address="203.0.113.9")
    with pytest.raises(InvalidInput, match=r"203\.0\.113\.9\. Set PREFLOOP_NODE_ADDRESS"):
        WorkerService(store, settings, worker().devices)
