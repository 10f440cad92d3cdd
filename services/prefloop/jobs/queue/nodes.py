"""The leases of an attempt's further nodes, and the little that passes between those and node 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select, update

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs, nodes, workers
from prefloop.jobs.queue.endings import retry
from prefloop.jobs.queue.leases import NO_LEASE, Lease, LeaseLost, holding
from prefloop.jobs.queue.placement import gatherings
from prefloop.jobs.store import Store
from prefloop.spec.records import JobError


@dataclass(frozen=True)
class NodeLease:
    job_id: str
    attempt: int
    node: int
    worker_id: str

    @property
    def own_row(self) -> dict[str, object]:
        return {"worker_id": self.worker_id, "job_id": self.job_id, "attempt": self.attempt}


def find_node_lease(store: Store, worker_id: str) -> NodeLease | None:
    """One that another worker has taken out for this one."""
    with store.database.read() as connection:
        row = connection.execute(select(nodes).filter_by(worker_id=worker_id)).first()
    return NodeLease(row.job_id, row.attempt, row.node, worker_id) if row else None


def is_gathering(store: Store) -> bool:
    """Whether a job of several nodes could start. A wake-up goes to no worker in particular, so they look for those."""
    with store.database.read() as connection:
        return any(each.is_complete for each in gatherings(store, connection))


def renew_node(store: Store, lease: NodeLease, *, stopping: bool, ending: dict[str, Any] | None) -> None:
    """Raises `LeaseLost` once this node is needed no more, for whatever reason."""
    values = {"lease_expires_at": Now() + store.settings.lease_seconds, "stopping": stopping, "ending": ending}
    with store.database.write_own_rows() as connection:
        renewal = update(nodes).filter_by(**lease.own_row, dismissed=False).values(values)
        running = select(jobs.c.worker_id).filter_by(id=lease.job_id, attempt=lease.attempt)
        if not connection.execute(renewal).rowcount or connection.scalar(running) is None:
            raise LeaseLost(f"Attempt {lease.attempt} needs node {lease.node} no more.")


def read_launch(store: Store, lease: NodeLease) -> dict[str, Any] | None:
    with store.database.read() as connection:
        return connection.scalar(select(nodes.c.launch).filter_by(**lease.own_row))


def leave(store: Store, lease: NodeLease, fault: str | None = None) -> None:
    """Give the lease up. If the node was still needed, `fault` ends the attempt, as the loss of any lease does."""
    with store.database.write() as connection:
        row = connection.execute(delete(nodes).filter_by(**lease.own_row).returning(nodes)).first()
        if row and fault and (first := _end_attempt(store, connection, row, fault)):
            # Node 0 may be dead. It is not taken for free until it reports again.
            doubt = Now() - store.settings.lease_seconds / 2
            connection.execute(
                update(workers).where(workers.c.id == first, workers.c.seen_at > doubt).values(seen_at=doubt)
            )


def expire_nodes(store: Store, connection: Connection) -> None:
    for row in connection.execute(delete(nodes).where(nodes.c.lease_expires_at < Now()).returning(nodes)).all():
        _end_attempt(
            store, connection, row, f"Node {row.node} of attempt {row.attempt}, on {row.host}, stopped answering."
        )


def _end_attempt(store: Store, connection: Connection, node: AnyRow, fault: str) -> str | None:
    """Returns node 0's worker, unless there was nothing to end."""
    job = connection.execute(select(jobs).filter_by(id=node.job_id, attempt=node.attempt).with_for_update()).first()
    if node.dismissed or job is None or job.worker_id is None:
        return None
    connection.execute(update(jobs).filter_by(id=job.id).values(NO_LEASE))
    if job.status == "running":
        retry(connection, job, JobError(code="worker_lost", message=fault), store.settings.max_retries)
    return str(job.worker_id)


def launch_nodes(store: Store, lease: Lease, launch: dict[str, Any]) -> None:
    _tell(store, lease, launch=launch)


def dismiss_nodes(store: Store, lease: Lease) -> None:
    _tell(store, lease, dismissed=True)


def _tell(store: Store, lease: Lease, **values: object) -> None:
    with holding(store, lease, alone=True) as (connection, _):
        connection.execute(update(nodes).filter_by(job_id=lease.job_id, attempt=lease.attempt).values(values))


def further_nodes(store: Store, connection: Connection, lease: Lease) -> Sequence[AnyRow]:
    """With `silence`, the seconds since each renewed its lease."""
    silence = (Now() + store.settings.lease_seconds - nodes.c.lease_expires_at).label("silence")
    query = select(nodes.c.node, nodes.c.host, nodes.c.stopping, nodes.c.ending, silence)
    query = query.filter_by(job_id=lease.job_id, attempt=lease.attempt, dismissed=False)
    return connection.execute(query.order_by(nodes.c.node)).all()
