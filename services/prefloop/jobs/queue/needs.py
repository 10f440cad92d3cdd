"""What a job depends on: earlier jobs, datasets, published models, and a worker that can run it."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from sqlalchemy import ColumnElement, Connection, Integer, and_, cast, delete, func, insert, select

from prefloop.errors import Conflict
from prefloop.jobs.db.tables import jobs, model_versions, needs
from prefloop.jobs.workers import WorkerIdentity
from prefloop.spec.base import MODEL_REFERENCE
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds import parse_spec
from prefloop.spec.records import Worker

NeedKind = Literal["job", "dataset", "model", "vllm"]
"""A need of vLLM is named by its number of devices."""
Amount = TypeVar("Amount", int, ColumnElement[int])

_engine = needs.alias("engine")
VLLM_DEVICES = func.coalesce(
    select(cast(_engine.c.name, Integer))
    .where(_engine.c.job_id == jobs.c.id, _engine.c.kind == "vllm")
    .correlate(jobs)
    .scalar_subquery(),
    0,
)


def devices_taken(worker: Worker | WorkerIdentity, trainer: Amount, vllm: Amount) -> Amount:
    """A CPU is shared, so there vLLM runs beside the trainer."""
    return trainer if worker.devices[0].id == "cpu" else trainer + vllm


def fits(worker: Worker | WorkerIdentity) -> ColumnElement[bool]:
    """The jobs that `worker` can run."""
    has_room = devices_taken(worker, jobs.c.devices.expression, VLLM_DEVICES) <= len(worker.devices)
    return has_room if worker.vllm else and_(has_room, VLLM_DEVICES == 0)


def can_run(worker: Worker, devices: int, vllm: int) -> bool:
    return len(worker.devices) >= devices_taken(worker, devices, vllm) and (worker.vllm or not vllm)


def pinned_spec(document: dict[str, Any], pins: dict[str, str]) -> JobSpec:
    """A stored spec, with the pinned versions in place of the names."""
    spec = parse_spec(document)
    if isinstance(spec, TrainingJob) and "eval_split" not in document["data"]:
        spec.data.eval_split = "exact"  # a stored spec spells out every default, so this is from release 1
    for field, version in pins.items():
        *path, last = field.split(".")
        owner: Any = spec
        for part in path:
            owner = owner[int(part)] if part.isdigit() else getattr(owner, part)
        setattr(owner, last, version)
    return spec


def set_needs(connection: Connection, job_id: str, kind: NeedKind, names: Iterable[str]) -> None:
    connection.execute(delete(needs).where(needs.c.job_id == job_id, needs.c.kind == kind))
    if rows := [{"job_id": job_id, "kind": kind, "name": name} for name in set(names)]:
        connection.execute(insert(needs), rows)


def version_statuses(connection: Connection, reference: str) -> set[str]:
    """Of `name@version`, or of all versions of `name`. Unlike a folder, a row cannot be out of sight."""
    if (match := MODEL_REFERENCE.fullmatch(reference)) is None:
        return set()
    query = select(model_versions.c.status).filter_by(name=match[1])
    return set(connection.scalars(query.filter_by(version=int(match[2])) if match[2] else query))


def refuse_if_needed(connection: Connection, kind: NeedKind, names: list[str]) -> None:
    """Raise if a queued or running job needs the thing that goes by any of `names`."""
    users = connection.scalars(
        select(jobs.c.id)
        .join(needs, needs.c.job_id == jobs.c.id)
        .where(needs.c.kind == kind, needs.c.name.in_(names), jobs.c.status.in_(("queued", "running")))
        .distinct()
        .order_by(jobs.c.id)
        .limit(5)
    ).all()
    if users:
        raise Conflict(
            f"The {kind} {names[0]} is needed by {', '.join(users)}. Wait for that to end, or cancel it.", code="in_use"
        )
