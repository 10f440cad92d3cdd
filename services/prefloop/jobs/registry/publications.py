"""From a checkpoint to a model version, exactly once: reserve the number, commit the folder, confirm.

Each of the three can be repeated, so whoever comes after a crash simply starts again.
"""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, insert, select, update

from prefloop.errors import Conflict, ModelError, NotFound
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import model_versions
from prefloop.jobs.queue.checkpoints import checkpoint_folder, checkpoint_manifest, checkpoint_rows
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.needs import pinned_spec
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.registry.versions import version_id, version_records, version_rows
from prefloop.jobs.store import Store
from prefloop.spec.jobs import JobSpec
from prefloop.spec.records import Lineage, Publication
from prefloop.storage.base import DamagedFile
from prefloop.storage.layout import CHECKPOINT_MODEL, checkpoint_model
from prefloop.storage.manifest import MANIFEST_FILE, Manifest, Provenance
from prefloop.storage.model_card import CARD_FILE, model_card
from prefloop.storage.sources import find_published
from prefloop.storage.tensors import read_tensors


@dataclass(frozen=True)
class Reservation:
    name: str
    version: int
    checkpoint: Path
    manifest: Manifest
    is_new: bool

    @property
    def id(self) -> str:
        return f"{self.name}@{self.version}"

    def write(self, store: Store) -> None:
        """Copy the checkpoint's model folder, with a manifest and card of its own, unless the version exists."""
        own = {MANIFEST_FILE: self.manifest.model_dump_json(indent=2), CARD_FILE: model_card(self.manifest)}
        version = store.layout.model_version(self.name, self.version)
        store.storage.copy(self.checkpoint, CHECKPOINT_MODEL, version, {name: own[name].encode() for name in own})
        store.await_readers()


def publish_checkpoint(store: Store, job_id: str, step: int | None = None, *, name: str | None = None) -> Publication:
    """Publish a kept checkpoint: by default the best, or else the newest. No alias moves.

    Asking again returns the same version, and says so.
    """
    with store.database.write() as connection:
        reservation = reserve_version(store, connection, job_row(connection, job_id, lock=True), step, name=name)
    try:
        reservation.write(store)
    except OSError as error:
        cause = error.strerror or "a file could not be copied"
        message = f"{reservation.id} could not be written ({cause}). Try again once that is fixed."
        raise Conflict(message, code="publish_failed") from error
    with store.database.write() as connection:
        confirm_version(connection, reservation.name, reservation.version)
        version = version_records(connection, version_rows(connection, reservation.id))[0]
        newest = version_id(version_rows(connection, reservation.name)[0])
    return Publication(**dict(version), is_new=reservation.is_new, newest=newest)


def reserve_version(
    store: Store,
    connection: Connection,
    job: AnyRow,
    step: int | None,
    *,
    name: str | None = None,
    metrics: dict[str, float] | None = None,
) -> Reservation:
    """The version for this checkpoint under this name: the one that it already has, or the next number."""
    name = name or job.name
    checkpoint = _find_checkpoint(connection, job.id, step)
    source = checkpoint_folder(store, checkpoint)
    manifest, spec = _publishable_manifest(store, source, checkpoint.step), pinned_spec(job.spec, job.pins or {})
    identity = {"name": name, "job_id": job.id, "attempt": checkpoint.attempt, "step": checkpoint.step}
    earlier = select(model_versions).filter_by(**identity).where(model_versions.c.status != "deleted")
    row = connection.execute(earlier).first()
    if row is None:
        new = insert(model_versions).values(
            **identity,
            version=_next_version(store, connection, name),
            status="reserved",
            kind=manifest.kind,
            weights=manifest.weights,
            base=manifest.base.name,
            metrics=manifest.metrics | (metrics or {}),
            lineage=_lineage(job.id, checkpoint.step, spec, manifest).model_dump(),
            created_at=Now(),
        )
        row = connection.execute(new.returning(model_versions)).one()
    provenance = Provenance.model_validate(row._asdict() | row.lineage | {"spec": spec.for_outsiders()})
    manifest = manifest.model_copy(update={"metrics": row.metrics, "provenance": provenance})
    return Reservation(name, row.version, source, manifest, is_new=row.status == "reserved")


def confirm_version(connection: Connection, name: str, version: int) -> None:
    reserved = update(model_versions).filter_by(name=name, version=version, status="reserved")
    if row := connection.execute(reserved.values(status="published").returning(model_versions)).first():
        message = f"The checkpoint of step {row.step} is published as {version_id(row)}."
        add_event(connection, row.job_id, "published", message, data={"model": version_id(row), "step": row.step})


def confirm_written_versions(store: Store) -> None:
    """A version whose publisher died after committing it is already being served, so the database must list it."""
    with store.database.read() as connection:
        reserved = connection.execute(select(model_versions).filter_by(status="reserved")).all()
    for row in reserved:
        if store.storage.exists(store.layout.model_version(row.name, row.version)):
            with store.database.write() as connection:
                confirm_version(connection, row.name, row.version)


def _find_checkpoint(connection: Connection, job_id: str, step: int | None) -> AnyRow:
    kept = {row.step: row for row in checkpoint_rows(connection, job_id)}
    if not kept:
        raise NotFound(f"{job_id} has no checkpoint to publish.", code="checkpoint_not_found")
    if step is None:
        newest = kept[max(kept)]
        return kept.get(newest.best_step, newest)
    if step not in kept:
        raise NotFound(
            f"{job_id} has no checkpoint of step {step}. Publish one of: {', '.join(map(str, kept))}.",
            param="step",
            code="checkpoint_not_found",
        )
    return kept[step]


def _publishable_manifest(store: Store, source: Path, step: int) -> Manifest:
    try:
        checkpoint = store.storage.find(source)
        manifest = checkpoint_manifest(checkpoint)
        for weights in checkpoint_model(source).glob("*.safetensors"):  # those in a bucket have their hashes
            read_tensors(weights)
    except OSError as error:
        message = f"The checkpoint of step {step} cannot be read ({error.strerror}). Try again once it can."
        raise Conflict(message, code="checkpoint_unreadable") from error
    except (ValueError, ModelError, DamagedFile) as error:
        message = f"The checkpoint of step {step} is damaged. Publish another with `prefloop jobs publish --step`."
        raise Conflict(message, code="bad_checkpoint") from error
    if manifest.weights == "lora" and manifest.base.origin == "published":
        find_published(manifest.base.name, store.settings)  # adapters are of no use once their base is deleted
    return manifest


def _next_version(store: Store, connection: Connection, name: str) -> int:
    highest = connection.scalar(select(func.max(model_versions.c.version)).where(model_versions.c.name == name))
    return max([highest or 0, *store.storage.model_versions(name)]) + 1


def _lineage(job_id: str, step: int, spec: JobSpec, manifest: Manifest) -> Lineage:
    sources = [source if isinstance(source, str) else f"{source.hub}:{source.split}" for _, source in spec.datasets()]
    rewards = [reward.model for field, reward in spec.reward_specs() if reward.model and field != "judge"]
    return Lineage(
        job_id=job_id,
        job_kind=spec.kind,
        step=step,
        base=manifest.base.name,
        base_origin=manifest.base.origin,
        base_revision=manifest.base.revision,
        datasets=list(dict.fromkeys(sources)),
        feedback=spec.data.snapshots(),
        reward_models=list(dict.fromkeys(rewards)),
    )
