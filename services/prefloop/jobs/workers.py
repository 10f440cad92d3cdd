"""The workers that have reported in, with their devices and jobs."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs, nodes, workers
from prefloop.jobs.store import Store
from prefloop.spec.records import Device, Worker


@dataclass(frozen=True)
class WorkerIdentity:
    id: str
    host: str
    pid: int
    devices: list[Device]
    vllm: bool = False


def report_in(store: Store, worker: WorkerIdentity, *, stopping: bool = False) -> None:
    """A worker counts as live for one lease after this call."""
    seen = {"seen_at": Now(), "stopping": stopping}
    with store.database.write_own_rows() as connection:
        if not connection.execute(update(workers).where(workers.c.id == worker.id).values(seen)).rowcount:
            devices = [device.model_dump() | {"vllm": worker.vllm} for device in worker.devices]
            fixed = {"id": worker.id, "host": worker.host, "pid": worker.pid, "devices": devices, "started_at": Now()}
            connection.execute(insert(workers).values(fixed | seen))


def sign_off(store: Store, worker_id: str) -> None:
    with store.database.write_own_rows() as connection:
        connection.execute(delete(workers).where(workers.c.id == worker_id))


def list_workers(store: Store) -> list[Worker]:
    with store.database.read() as connection:
        return read_workers(store, connection)


def read_workers(store: Store, connection: Connection) -> list[Worker]:
    rows = connection.execute(select(workers, (Now() - workers.c.seen_at).label("silence")).order_by(workers.c.id))
    held = defaultdict(list)
    holders = jobs.c.worker_id.in_(select(workers.c.id))
    leases = select(jobs.c.worker_id, jobs.c.id).where(holders).union_all(select(nodes.c.worker_id, nodes.c.job_id))
    for worker_id, job_id in connection.execute(leases):
        held[worker_id].append(job_id)
    return [_worker(row, held[row.id], store.settings.lease_seconds) for row in rows]


def _worker(row: AnyRow, job_ids: list[str], lease_seconds: float) -> Worker:
    status = "lost" if row.silence > lease_seconds else "stopping" if row.stopping else "busy" if job_ids else "idle"
    vllm = any(device.get("vllm") for device in row.devices)
    return Worker.model_validate(row._asdict() | {"status": status, "jobs": job_ids, "vllm": vllm})
