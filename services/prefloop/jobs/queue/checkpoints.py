"""A job's checkpoints. Only one that its attempt recorded here is ever resumed or published."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select

from prefloop.errors import PrefloopError
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import checkpoints, model_versions
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.spec.records import Checkpoint
from prefloop.storage.base import StoredFolder
from prefloop.storage.layout import CHECKPOINT_MODEL
from prefloop.storage.manifest import MANIFEST_FILE, Manifest, stored_manifest


def list_checkpoints(store: Store, job_id: str) -> list[Checkpoint]:
    """Newest first."""
    with store.database.read() as connection:
        job_row(connection, job_id)
        rows = checkpoint_rows(connection, job_id)
    return [
        Checkpoint(
            step=row.step,
            attempt=row.attempt,
            best=row.step == rows[0].best_step,
            metrics=_metrics(store, checkpoint_folder(store, row)),
            created_at=row.created_at,
        )
        for row in rows
    ]


def checkpoint_rows(connection: Connection, job_id: str) -> Sequence[AnyRow]:
    """Newest first."""
    return connection.execute(select(checkpoints).filter_by(job_id=job_id).order_by(checkpoints.c.step.desc())).all()


def checkpoint_folder(store: Store, row: AnyRow) -> Path:
    return store.layout.attempt(row.job_id, row.attempt).checkpoint(row.step)


def record_checkpoint(
    store: Store, connection: Connection, job_id: str, attempt: int, step: int, best_step: int | None
) -> list[Path]:
    """Returns the folder of an earlier attempt's checkpoint that this one replaces, to be removed after the commit."""
    replaced = connection.execute(delete(checkpoints).filter_by(job_id=job_id, step=step).returning(checkpoints)).all()
    values = {"job_id": job_id, "attempt": attempt, "step": step, "best_step": best_step, "created_at": Now()}
    connection.execute(insert(checkpoints).values(values))
    return [checkpoint_folder(store, row) for row in replaced if row.attempt != attempt]


def forget_after(store: Store, connection: Connection, job_id: str, step: int) -> list[Path]:
    """Forget the checkpoints after `step`, and return their folders."""
    later = delete(checkpoints).where(checkpoints.c.job_id == job_id, checkpoints.c.step > step)
    return [checkpoint_folder(store, row) for row in connection.execute(later.returning(checkpoints)).all()]


def prune_checkpoints(store: Store, connection: Connection, job_id: str, keep: int) -> list[Path]:
    """Forget all but the newest `keep`, and return the folders to remove once that has been committed.

    Resuming from a checkpoint brings back its idea of the best, so each best that a kept one names stays too.
    """
    rows = checkpoint_rows(connection, job_id)
    kept = {step for row in rows[:keep] for step in (row.step, row.best_step)}
    kept |= set(connection.scalars(select(model_versions.c.step).filter_by(job_id=job_id, status="reserved")))
    dropped = [row for row in rows if row.step not in kept]
    for row in dropped:
        connection.execute(delete(checkpoints).filter_by(job_id=job_id, step=row.step))
    return [checkpoint_folder(store, row) for row in dropped]


def checkpoint_manifest(checkpoint: StoredFolder) -> Manifest:
    return stored_manifest(checkpoint, f"{CHECKPOINT_MODEL}/{MANIFEST_FILE}")


def _metrics(store: Store, checkpoint: Path) -> dict[str, float]:
    try:
        return checkpoint_manifest(store.storage.find(checkpoint)).metrics
    except (OSError, ValueError, PrefloopError):  # unreadable or damaged: the list must still work
        return {}
