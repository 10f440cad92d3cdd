from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from prefloop.jobs.broker import queue_name
from prefloop.jobs.db import tables
from prefloop.jobs.db.database import Now
from prefloop.jobs.queue.leases import LeaseLost, claim_job, holding, releasing
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.store import Store
from prefloop.jobs.workers import list_workers, report_in
from tests.support.jobs import event_codes, expire_lease, start, submit, worker


@pytest.fixture
def job_settings(job_settings):
    """A lease that no test outlasts, however slow the machine."""
    return job_settings.model_copy(update={"lease_seconds": 1000, "max_retries": 2})


def set_back(store, column, seconds):
    with store.database.write() as connection:
        connection.execute(update(column.table).values({column.name: Now() - seconds}))


def test_concurrent_workers_claim_each_job_once(store):
    ids = [submit(store).id for _ in range(6)]
    with ThreadPoolExecutor(10) as pool:
        leases = list(pool.map(lambda number: claim_job(store, worker(f"worker_{number}")), range(10)))
    assert sorted(lease.job_id for lease in leases if lease) == ids


def test_a_worker_takes_the_highest_priority_that_it_can_run(store):
    first, second = submit(store), submit(store)
    urgent, large = submit(store, priority=5), submit(store, priority=9, resources={"devices": 2})
    submit(store, priority=9, after=[first.id])
    assert [claim_job(store, worker()).job_id for _ in range(3)] == [urgent.id, first.id, second.id]
    assert claim_job(store, worker()) is None
    assert claim_job(store, worker(devices=2)).job_id == large.id


def test_a_stale_attempt_can_write_nothing(store):
    reconcile(store)
    stale = start(store)
    expire_lease(store, stale.job_id)
    reconcile(store)
    with pytest.raises(LeaseLost), holding(store, stale):
        pass
    assert claim_job(store, worker("worker_2")).attempt == 2
    with pytest.raises(LeaseLost), releasing(store, stale):
        pass
    assert get_job(store, stale.job_id).worker == "worker_2"


def test_a_job_that_keeps_losing_its_worker_fails_and_can_be_resumed(store):
    reconcile(store)
    job_id = submit(store).id
    while claim_job(store, worker()):
        expire_lease(store, job_id)
        reconcile(store)
    job = get_job(store, job_id)
    assert (job.status, job.attempt, job.error.code) == ("failed", 3, "worker_lost")

    resume_job(store, job_id)
    claim_job(store, worker())
    expire_lease(store, job_id)
    reconcile(store)
    assert get_job(store, job_id).status == "queued"


def test_leases_outlast_an_outage_of_the_database(store):
    reconcile(store)
    lease = start(store)
    expire_lease(store, lease.job_id)
    set_back(store, tables.reconciler.c.ran_at, 2000)
    reconcile(store)
    reconcile(store)
    assert event_codes(store, lease.job_id) == ["queued", "started"]


def test_cancel_does_not_wait_for_the_trainer_which_may_still_save(store):
    reconcile(store)
    lease = start(store)
    assert cancel_job(store, lease.job_id).status == "running"
    set_back(store, tables.jobs.c.cancel_requested_at, 7)
    reconcile(store)
    with holding(store, lease) as (_, job):
        assert job.status == "cancelled"

    resume_job(store, lease.job_id)
    assert claim_job(store, worker("worker_2")) is None
    with releasing(store, lease):
        pass
    assert claim_job(store, worker("worker_2")).attempt == 2


def test_a_silent_worker_is_listed_as_lost(store):
    report_in(store, worker(devices=2))
    lease = start(store)
    assert [(each.status, len(each.devices), each.jobs) for each in list_workers(store)] == [
        ("busy", 2, [lease.job_id])
    ]
    set_back(store, tables.workers.c.seen_at, 1001)
    assert list_workers(store)[0].status == "lost"


def test_a_lost_wake_up_is_sent_again_but_only_for_an_idle_worker(job_settings):
    def wake_ups_after(action):
        store = Store.open(job_settings)
        action(store)
        store.close()  # which waits for the sending
        with store.broker.celery.connection_for_write() as connection:
            return connection.default_channel.queue_purge(queue_name(1))

    def reconcile_later(store, seconds=60):
        set_back(store, tables.jobs.c.woken_at, seconds)
        reconcile(store)

    assert wake_ups_after(lambda store: [submit(store) for _ in range(3)]) == 3
    assert wake_ups_after(reconcile_later) == 0
    assert wake_ups_after(lambda store: (report_in(store, worker()), reconcile_later(store))) == 1
    assert wake_ups_after(lambda store: reconcile_later(store, -60)) == 0
