"""A worker's hold on a job. Every write names the attempt, so that one from a stale worker hits no row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, insert, select, update

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs, nodes
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.needs import set_needs
from prefloop.jobs.queue.placement import place
from prefloop.jobs.store import Store
from prefloop.jobs.workers import WorkerIdentity
from prefloop.spec.records import Worker

NO_LEASE = {"worker_id": None, "lease_expires_at": None}


class LeaseLost(Exception):
    """The job has been given to another attempt. This one must stop, and write nothing more."""


@dataclass(frozen=True)
class Lease:
    job_id: str
    attempt: int
    nodes: int = 1


def claim_job(store: Store, worker: WorkerIdentity) -> Lease | None:
    """Start a new attempt at the best queued job that this worker can run, with the leases of all its nodes."""
    expiry = Now() + store.settings.lease_seconds
    with store.database.write() as connection:
        is_a_node = connection.execute(select(nodes.c.node).filter_by(worker_id=worker.id)).first()
        if is_a_node or (placement := place(store, connection, worker)) is None:
            return None
        claim = update(jobs).filter_by(id=placement.job_id).returning(jobs.c.id, jobs.c.attempt, jobs.c.started_at)
        held = {"worker_id": worker.id, "lease_expires_at": expiry, "stored_reports": 0}
        job = connection.execute(claim.values(status="running", attempt=jobs.c.attempt + 1, **held)).one()
        for node, other in enumerate(placement.others, 1):
            seat = {"job_id": job.id, "attempt": job.attempt, "node": node, "lease_expires_at": expiry}
            connection.execute(insert(nodes).values(worker_id=other.id, host=other.host, **seat))
        if job.started_at is None:
            connection.execute(update(jobs).filter_by(id=job.id).values(started_at=Now()))
            set_needs(connection, job.id, "job", [])  # what becomes of the earlier jobs no longer matters
        team: list[WorkerIdentity | Worker] = [worker, *placement.others]
        members = [{"worker": each.id, "host": each.host, "pid": each.pid} for each in team]
        message = f"Attempt {job.attempt} started on {', '.join(each.host for each in team)}."
        data = members[0] | ({"nodes": members} if placement.others else {})
        add_event(connection, job.id, "started", message, data=data)
        return Lease(job.id, job.attempt, len(members))


@contextmanager
def holding(store: Store, lease: Lease, *, alone: bool = False) -> Iterator[tuple[Connection, AnyRow]]:
    """A transaction of this attempt, and the job's row. It renews the lease, or raises `LeaseLost`.

    `alone` is for one that reads or writes beyond its own job.
    """
    with store.database.write() if alone else store.database.write_own_rows() as connection:
        yield connection, _guarded(connection, lease, {"lease_expires_at": Now() + store.settings.lease_seconds})


@contextmanager
def releasing(store: Store, lease: Lease) -> Iterator[tuple[Connection, AnyRow]]:
    """The last transaction of this attempt. If the job's row says `running`, the caller must change that."""
    with store.database.write() as connection:
        yield connection, _guarded(connection, lease, NO_LEASE)


def _guarded(connection: Connection, lease: Lease, values: dict[str, Any]) -> AnyRow:
    guard = (jobs.c.id == lease.job_id, jobs.c.attempt == lease.attempt, jobs.c.worker_id.is_not(None))
    job = connection.execute(update(jobs).where(*guard).values(values).returning(jobs)).first()
    if job is None:
        raise LeaseLost(f"Attempt {lease.attempt} no longer holds {lease.job_id}.")
    return job
