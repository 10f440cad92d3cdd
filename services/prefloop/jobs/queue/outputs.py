"""A job's plots, tables and logs, over all its attempts."""

import mimetypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select

from prefloop.errors import NotFound
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import artifacts
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.spec.records import Artifact
from prefloop.storage.content import Readable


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


def _artifacts(store: Store, job_id: str, prefixes: tuple[str, ...]) -> list[tuple[Artifact, Path]]:
    with store.database.read() as connection:
        job_row(connection, job_id)
        rows = connection.execute(select(artifacts).filter_by(job_id=job_id).order_by(artifacts.c.name)).all()
    wanted = [row for row in rows if row.name.startswith(prefixes)]  # PPO saves a table at every step
    paths = [(row, store.layout.attempt(job_id, row.attempt).artifacts / row.name) for row in wanted]
    sizes = {folder: store.storage.sizes(folder) for folder in {path.parent for _, path in paths}}
    return [
        (_artifact(row, sizes[path.parent][path.name]), path) for row, path in paths if path.name in sizes[path.parent]
    ]


def _artifact(row: AnyRow, size_bytes: int) -> Artifact:
    media_type = mimetypes.guess_type(row.name)[0] or "application/octet-stream"
    return Artifact.model_validate(row._asdict() | {"media_type": media_type, "size_bytes": size_bytes})


class JobLog:
    """One node's output over all attempts, as it stood when this was made. Secrets were removed beforehand."""

    def __init__(self, store: Store, job_id: str, node: int = 0) -> None:
        with store.database.read() as connection:
            attempts = range(1, job_row(connection, job_id).attempt + 1)
        self._parts: list[tuple[bytes, Readable]] = []
        for attempt in attempts:
            with suppress(FileNotFoundError, NotADirectoryError):
                log = store.storage.open_log(store.layout.attempt(job_id, attempt).node_log(node))
                self._parts.append((f"--- attempt {attempt} ---\n".encode(), log))
        self.size = sum(len(heading) + log.size for heading, log in self._parts)

    def read_from(self, offset: int) -> Iterator[bytes]:
        for heading, log in self._parts:
            yield heading[offset:]
            position = max(0, offset - len(heading))
            offset = max(0, position - log.size)
            yield from log.content(min(position, log.size)).chunks()
