"""Reading and counting jobs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

from sqlalchemy import Connection, Select, Text, and_, cast, exists, func, or_, select

from prefloop.errors import NotFound
from prefloop.jobs.db.database import AnyRow, Now, fetch_page
from prefloop.jobs.db.tables import datasets, jobs, model_versions, needs
from prefloop.jobs.queue.needs import VLLM_DEVICES
from prefloop.jobs.queue.placement import CLAIMABLE, EARLIER, NODES, UNMET
from prefloop.jobs.queue.waiting import why_waiting
from prefloop.jobs.store import Store
from prefloop.jobs.workers import read_workers
from prefloop.spec.kinds import KINDS, JobKind
from prefloop.spec.records import Compared, Job, JobProgress, JobStatus, Page, Waiting


@dataclass(frozen=True)
class Counts:
    jobs: dict[tuple[JobKind, JobStatus], int]
    workers: dict[str, int]
    datasets: int
    model_versions: int
    oldest_queued_seconds: float
    workers_wanted: dict[int, int]
    """Those that running jobs hold and queued ones could start on, by their devices, rounded up to a power of two."""


def get_job(store: Store, job_id: str) -> Job:
    with store.database.read() as connection:
        return read_job(store, connection, job_id)


def list_jobs(
    store: Store,
    *,
    status: JobStatus | None = None,
    kind: JobKind | None = None,
    name: str | None = None,
    compares: str | None = None,
    after: str | None = None,
    limit: int = 50,
) -> Page[Job]:
    """Newest first."""
    filters = {"status": status, "kind": kind, "name": name}
    query = select(jobs).filter_by(**{key: value for key, value in filters.items() if value}).order_by(jobs.c.id.desc())
    query = query.where(jobs.c.id < after) if after else query
    with store.database.read() as connection:
        if compares:
            rows, has_more = _comparing_page(connection, query, compares, limit)
        else:
            rows, has_more = fetch_page(connection, query, limit)
        return Page(data=_jobs(store, connection, rows), has_more=has_more)


def _comparing_page(
    connection: Connection, query: Select[*tuple[Any, ...]], version: str, limit: int
) -> tuple[Sequence[AnyRow], bool]:
    """The documents are searched as text, since PostgreSQL reads no field of one that holds an escaped NUL."""
    documents = (cast(column, Text) for column in (jobs.c.spec, jobs.c.pins, jobs.c.result))
    naming = query.where(or_(*(text.contains(f'"{version}"', autoescape=True) for text in documents)))
    with connection.execute(naming.execution_options(yield_per=limit + 1)) as found:
        comparing = (row for row in found if (sides := _compared(row)) and version in (sides.model, sides.baseline))
        rows = list(islice(comparing, limit + 1))
    return rows[:limit], len(rows) > limit


def _compared(row: AnyRow) -> Compared | None:
    result = row.result or {}
    if (model := result.get("model")) and (promotion := result.get("promotion")):
        return Compared(model=model, baseline=promotion["holder"])
    if baseline := row.spec.get("baseline"):
        pins = row.pins or {}
        return Compared(
            model=pins.get("model.base", row.spec["model"]["base"]), baseline=pins.get("baseline", baseline)
        )
    return None


def count_all(store: Store) -> Counts:
    """Every kind and status is present, so that a gauge falls back to 0."""
    by_state = {(kind, status): 0 for kind in KINDS for status in get_args(JobStatus)}
    with store.database.read() as connection:
        grouped = select(jobs.c.kind, jobs.c.status, func.count()).group_by(jobs.c.kind, jobs.c.status)
        by_state |= {(kind, status): count for kind, status, count in connection.execute(grouped)}
        workers = Counter(str(worker.status) for worker in read_workers(store, connection))
        published = select(func.count()).where(model_versions.c.status == "published")
        waited = select(Now() - func.min(jobs.c.created_at)).where(jobs.c.status == "queued")
        wanted = Counter(dict.fromkeys((1, 2, 4, 8), 0))
        active = or_(jobs.c.status == "running", and_(*CLAIMABLE))
        for devices, nodes in connection.execute(select(jobs.c.devices + VLLM_DEVICES, NODES).where(active)):
            wanted[1 << (devices - 1).bit_length()] += nodes  # a scaler must know its series beforehand
        if connection.scalar(select(exists().where(model_versions.c.push_status.in_(("queued", "running"))))):
            wanted[1] = wanted[1] or 1
        return Counts(
            jobs=by_state,
            workers={status: workers[status] for status in ("idle", "busy", "stopping", "lost")},
            datasets=connection.scalar(select(func.count()).select_from(datasets)) or 0,
            model_versions=connection.scalar(published) or 0,
            oldest_queued_seconds=connection.scalar(waited) or 0.0,
            workers_wanted=dict(wanted),
        )


def job_row(connection: Connection, job_id: str, *, lock: bool = False) -> AnyRow:
    query = select(jobs).where(jobs.c.id == job_id)
    row = connection.execute(query.with_for_update() if lock else query).first()
    if row is None:
        raise NotFound(f"There is no job {job_id[:100]!a}. See `prefloop jobs list`.", code="job_not_found")
    return row


def read_job(store: Store, connection: Connection, job_id: str) -> Job:
    return _jobs(store, connection, [job_row(connection, job_id)])[0]


def unmet_jobs(connection: Connection, job_ids: list[str]) -> dict[str, list[AnyRow]]:
    """For each job, the jobs in its `after` that have not succeeded."""
    query = select(needs.c.job_id, EARLIER.c.id, EARLIER.c.status, EARLIER.c.error).order_by(EARLIER.c.id)
    unmet = defaultdict(list)
    for row in connection.execute(query.where(needs.c.job_id.in_(job_ids), *UNMET)):
        unmet[row.job_id].append(row)
    return unmet


def _jobs(store: Store, connection: Connection, rows: Sequence[AnyRow]) -> list[Job]:
    waiting = {}
    if queued := [row for row in rows if row.status == "queued"]:
        waiting = why_waiting(store, connection, queued, unmet_jobs(connection, [row.id for row in queued]))
    return [_job(row, waiting.get(row.id)) for row in rows]


def _job(row: AnyRow, waiting: Waiting | None) -> Job:
    progress = JobProgress(**row.progress or {})
    if row.status != "running":
        progress.eta_seconds = None
    if progress.total_steps:  # a resume may have raised it since the trainer last spoke
        progress.total_steps = row.spec.get("train", {}).get("max_steps") or progress.total_steps
    return Job(
        id=row.id,
        kind=row.kind,
        name=row.name,
        status=row.status,
        attempt=row.attempt,
        priority=row.priority,
        progress=progress,
        waiting=waiting,
        cancel_requested=row.cancel_requested_at is not None,
        error=row.error,
        result=row.result,
        spec=row.spec,
        pins=row.pins or {},
        compared=_compared(row),
        worker=row.worker_id,
        created_at=row.created_at,
        started_at=row.started_at,
        finished_at=row.finished_at,
    )
