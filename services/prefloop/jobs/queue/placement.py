"""Which queued job a worker takes next.

A job of several nodes starts on all its workers at once, or on none. Until then the free ones are kept for it, from
all jobs behind it in the queue, so those cannot starve it. Every job yields to those ahead, so none waits in a circle.
"""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, Select, case, exists, or_, select

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs, needs, workers
from prefloop.jobs.queue.needs import VLLM_DEVICES, can_run, fits
from prefloop.jobs.store import Store
from prefloop.jobs.workers import WorkerIdentity, read_workers
from prefloop.spec.records import Worker

EARLIER = jobs.alias("earlier")
UNMET = (needs.c.kind == "job", needs.c.name == EARLIER.c.id, EARLIER.c.status != "succeeded")
CLAIMABLE = (
    jobs.c.status == "queued",
    jobs.c.worker_id.is_(None),
    or_(jobs.c.retry_at.is_(None), jobs.c.retry_at <= Now()),
    ~exists().where(needs.c.job_id == jobs.c.id, *UNMET),
)
NODES = case((jobs.c.trained.is_(None), jobs.c.nodes), else_=1)
"""One worker is enough to publish."""


@dataclass(frozen=True)
class Gathering:
    """A queued job of several nodes."""

    job: AnyRow
    able: int
    """The most live workers that could run it together."""
    kept: list[Worker]
    """The free ones that are kept for it. None are while too few are able."""

    @property
    def is_complete(self) -> bool:
        return bool(len(self.kept) == self.job.nodes)


@dataclass(frozen=True)
class Placement:
    job_id: str
    others: list[Worker]
    """Its further nodes."""


def queue() -> Select[str, int, int, int, int]:
    """The jobs that could start, in their order."""
    columns = select(jobs.c.id, jobs.c.priority, jobs.c.devices, NODES.label("nodes"), VLLM_DEVICES.label("vllm"))
    return columns.where(*CLAIMABLE).order_by(jobs.c.priority.desc(), jobs.c.id)


def is_ahead(job: AnyRow, other: AnyRow) -> bool:
    return (-job.priority, job.id) < (-other.priority, other.id)


def place(store: Store, connection: Connection, worker: WorkerIdentity) -> Placement | None:
    """What `worker` should start now, as node 0."""
    alone = connection.execute(queue().where(NODES == 1, fits(worker)).limit(1)).first()
    for gathering in gatherings(store, connection):
        others = [each for each in gathering.kept if each.id != worker.id]
        if len(others) < len(gathering.kept) and (alone is None or is_ahead(gathering.job, alone)):
            return Placement(gathering.job.id, others) if gathering.is_complete else None
    return Placement(alone.id, []) if alone else None


def gatherings(store: Store, connection: Connection) -> list[Gathering]:
    if not (queued := connection.execute(queue().where(NODES > 1)).all()):
        return []
    live = [worker for worker in read_workers(store, connection) if worker.status in ("idle", "busy")]
    live.sort(key=lambda worker: (worker.vllm, len(worker.devices)))  # the larger ones are left to jobs that need them
    # One that has missed a report may be dead, and would cost the job a whole lease.
    heard = set(
        connection.scalars(select(workers.c.id).where(workers.c.seen_at > Now() - store.settings.lease_seconds / 2))
    )
    free = {worker.id for worker in live if worker.status == "idle"} & heard
    found = []
    for job in queued:
        alike = defaultdict(list)
        for worker in live:
            if can_run(worker, job.devices, job.vllm):
                alike[_hardware(worker)].append(worker)
        choices = [[each for each in group if each.id in free] for group in alike.values() if len(group) >= job.nodes]
        kept = max(choices, key=len, default=[])[: job.nodes]
        free -= {worker.id for worker in kept}
        found.append(Gathering(job, max(map(len, alike.values()), default=0), kept))
    return found


def _hardware(worker: Worker) -> str:
    """Ranks choose their precision and kernels by their device, and must all choose alike."""
    return "cpu" if worker.devices[0].id == "cpu" else worker.devices[0].name
