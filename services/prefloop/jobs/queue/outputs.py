"""A job's plots, tables and logs, over all its attempts."""

import mimetypes
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select

from prefloop.errors import NotFound
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import artifacts
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.spec.records import Artifact


def record_artifact(connection: Connection, job_id: str, attempt: int, name: str, step: int) -> None:
    connection.execute(delete(artifacts).filter_by(job_id=job_id, name=name))
    connection.execute(insert(artifacts).values(job_id=job_id, name=name, attempt=attempt, step=step, created_at=Now()))


def list_artifacts(store: Store, job_id: str, prefixes: Sequence[str] = ()) -> list[Artifact]:
    """The newest file of each name, or of each that starts with one of `prefixes`."""
    return [artifact for artifact, _ in _artifacts(store, job_id, tuple(prefixes) or ("",))]


def find_artifact(store: Store, job_id: str, name: str) -> tuple[Artifact, Path]:
    for artifact, path in _artifacts(store, job_id, (name,)):
        if artifact.name == name:
            return artifact, path
    raise NotFound(f"{job_id} has no artifact {name[:100]!a}. See GET /v1/jobs/{job_id}/artifacts.")


def log_files(store: Store, job_id: str) -> dict[int, Path]:
    """The trainer's output by attempt, oldest first. Secrets were removed before it was written."""
    with store.database.read() as connection:
        attempts = range(1, job_row(connection, job_id).attempt + 1)
    paths = {attempt: store.layout.attempt(job_id, attempt).log for attempt in attempts}
    return {attempt: path for attempt, path in paths.items() if path.is_file()}


def _artifacts(store: Store, job_id: str, prefixes: tuple[str, ...]) -> list[tuple[Artifact, Path]]:
    with store.database.read() as connection:
        job_row(connection, job_id)
        rows = connection.execute(select(artifacts).filter_by(job_id=job_id).order_by(artifacts.c.name)).all()
    wanted = [row for row in rows if row.name.startswith(prefixes)]  # PPO saves a table at every step
    paths = [(row, store.layout.attempt(job_id, row.attempt).artifacts / row.name) for row in wanted]
    return [(_artifact(row, path), path) for row, path in paths if path.is_file()]


def _artifact(row: AnyRow, path: Path) -> Artifact:
    media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return Artifact.model_validate(row._asdict() | {"media_type": media_type, "size_bytes": path.stat().st_size})
