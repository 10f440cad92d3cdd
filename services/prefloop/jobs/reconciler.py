"""Puts right what a fault left behind. The API and every worker run one, and any one of them is enough."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, delete, insert, or_, select, update

from prefloop.errors import PrefloopError, Unavailable
from prefloop.jobs.db.database import Now
from prefloop.jobs.db.tables import jobs, nodes, reconciler, workers
from prefloop.jobs.notifications.sender import sending_notifications
from prefloop.jobs.queue.endings import end_cancelled, retry
from prefloop.jobs.queue.leases import NO_LEASE
from prefloop.jobs.queue.needs import devices_taken, fits
from prefloop.jobs.queue.nodes import expire_nodes
from prefloop.jobs.queue.placement import NODES, gatherings, is_ahead, queue
from prefloop.jobs.registry.aliases import write_alias_files
from prefloop.jobs.registry.publications import confirm_written_versions
from prefloop.jobs.registry.pushes import requeue_lost_pushes
from prefloop.jobs.store import Store
from prefloop.jobs.workers import read_workers
from prefloop.spec.records import JobError
from prefloop.storage.base import LEFTOVER_SECONDS, StorageError

INTERVAL_SECONDS = 1.0
CANCEL_SECONDS = 6.0
WAKE_AGAIN_SECONDS = 3.0
FORGET_WORKER_SECONDS = 600.0

logger = logging.getLogger(__name__)


@contextmanager
def reconciling(store: Store) -> Iterator[None]:
    """Reconcile, and send notifications, in background threads for as long as the block runs."""
    stop = threading.Event()
    thread = threading.Thread(target=_loop, args=(store, stop), name="reconciler", daemon=True)
    thread.start()
    try:
        with sending_notifications(store):
            yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def removing_leftovers(store: Store) -> Iterator[None]:
    """A few times a day. It lists the whole storage, so only the API does it."""
    stop = threading.Event()

    def loop() -> None:
        while not stop.is_set():
            try:
                store.storage.remove_leftovers(store.layout.root)
            except (PrefloopError, OSError) as error:
                logger.warning("Leftovers could not be removed, and are looked for again later: %s", error)
            stop.wait(LEFTOVER_SECONDS / 4)

    threading.Thread(target=loop, name="leftovers", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def reconcile(store: Store) -> None:
    with store.database.write() as connection:
        _forgive_outage(store, connection)
        _expire_leases(store, connection)
        expire_nodes(store, connection)
        _enforce_cancels(connection)
        write_alias_files(store, connection)
        requeue_lost_pushes(store, connection)
        forgotten = Now() - store.settings.lease_seconds - FORGET_WORKER_SECONDS
        connection.execute(delete(workers).where(workers.c.seen_at < forgotten))
        sizes = _wake_ups_due(store, connection)
    for devices in sizes:
        store.broker.wake(devices)
    confirm_written_versions(store)


def _loop(store: Store, stop: threading.Event) -> None:
    reachable = True
    while not stop.is_set():
        try:
            reconcile(store)
            reachable = True
        except (Unavailable, StorageError) as error:
            if reachable:
                logger.warning("%s Jobs go on, and are reconciled once it is back.", error.message)
            reachable = False
        except Exception:
            logger.exception("Reconciling failed.")
        stop.wait(min(INTERVAL_SECONDS, store.settings.lease_seconds / 6))


def _forgive_outage(store: Store, connection: Connection) -> None:
    """If no reconciler has run for a while, the database was down or the machine asleep: give all a fresh lease."""
    lease_seconds = store.settings.lease_seconds
    gap = connection.scalar(select(Now() - reconciler.c.ran_at))
    connection.execute(
        insert(reconciler).values(id=1, ran_at=Now()) if gap is None else update(reconciler).values(ran_at=Now())
    )
    if gap is None or gap > lease_seconds / 2:
        leased = update(jobs).where(jobs.c.status == "running")
        connection.execute(leased.values(lease_expires_at=Now() + lease_seconds))
        connection.execute(update(nodes).values(lease_expires_at=Now() + lease_seconds))


def _expire_leases(store: Store, connection: Connection) -> None:
    # `> ''` rather than IS NOT NULL, so that both databases use the index.
    expired = update(jobs).where(jobs.c.worker_id > "", jobs.c.lease_expires_at < Now()).values(NO_LEASE)
    for job in connection.execute(expired.returning(jobs)).all():
        if job.status == "running":
            logger.warning("Attempt %d lost its worker.", job.attempt, extra={"job_id": job.id})
            fault = JobError(code="worker_lost", message=f"The worker of attempt {job.attempt} stopped answering.")
            retry(connection, job, fault, store.settings.max_retries)


def _enforce_cancels(connection: Connection) -> None:
    """The status does not wait for a slow trainer or a dead worker. The lease stays, for a last checkpoint."""
    overdue = (jobs.c.cancel_requested_at < Now() - CANCEL_SECONDS, jobs.c.trained.is_(None))
    for job_id in connection.scalars(select(jobs.c.id).where(jobs.c.status == "running", *overdue)).all():
        end_cancelled(connection, job_id)


def _wake_ups_due(store: Store, connection: Connection) -> list[int]:
    """One wake-up for each idle worker that a queued job fits, so that messages never pile up."""
    idle = [worker for worker in read_workers(store, connection) if worker.status == "idle"]
    due = or_(jobs.c.woken_at.is_(None), jobs.c.woken_at < Now() - WAKE_AGAIN_SECONDS).label("due")
    keepers = {worker.id: each.job for each in gatherings(store, connection) for worker in each.kept}
    matched: list[str] = []
    sizes = []
    for worker in sorted(idle, key=lambda worker: (worker.vllm, len(worker.devices))):
        fitting = queue().add_columns(due).where(NODES == 1, fits(worker), jobs.c.id.not_in(matched))
        job = connection.execute(fitting.limit(1)).first()
        if job and (worker.id not in keepers or is_ahead(job, keepers[worker.id])):
            matched.append(job.id)
            if job.due:
                connection.execute(update(jobs).filter_by(id=job.id).values(woken_at=Now()))
                sizes.append(devices_taken(worker, job.devices, job.vllm))
    return sizes
