"""Pushes to the Hugging Face Hub. Anyone may ask for one; a worker, which holds the token, carries it out."""

from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from prefloop.errors import Conflict, InvalidInput
from prefloop.jobs.db.database import Now
from prefloop.jobs.db.tables import model_versions, workers
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.registry.versions import version_id, version_records, version_rows
from prefloop.jobs.store import Store
from prefloop.logs import redact
from prefloop.spec.records import ModelVersion
from prefloop.spec.train import HubPushSpec

_QUEUED = select(model_versions).filter_by(push_status="queued").order_by(model_versions.c.created_at).limit(1)


@dataclass(frozen=True)
class Pushed:
    url: str
    caveat: str | None


def request_push(store: Store, reference: str, target: HubPushSpec | None = None) -> ModelVersion:
    """Queue a push of a version. Without a `target`, try the last one again."""
    with store.database.write() as connection:
        row = version_rows(connection, reference)[0]
        if row.push_status == "running":
            raise Conflict(f"{version_id(row)} is being pushed to {row.push_repo}. Wait for that to end.")
        if target is None and row.push_repo is None:
            raise InvalidInput("repo: This version has not been pushed before. Name a repository.", param="repo")
        target = target or HubPushSpec(repo=row.push_repo, private=row.push_private, merged=bool(row.push_merged))
        queue_push(connection, row.name, row.version, target)
        return version_records(connection, version_rows(connection, version_id(row)))[0]


def queue_push(connection: Connection, name: str, version: int, target: HubPushSpec) -> None:
    queued = {"push_status": "queued"} | {f"push_{field}": value for field, value in target}
    cleared = dict.fromkeys(("push_worker_id", "push_url", "push_error"))
    connection.execute(update(model_versions).filter_by(name=name, version=version).values(queued | cleared))


def claim_push(store: Store, worker_id: str) -> ModelVersion | None:
    with store.database.read() as connection:
        if connection.execute(_QUEUED).first() is None:
            return None
    with store.database.write() as connection:
        if (row := connection.execute(_QUEUED).first()) is None:
            return None
        claim = update(model_versions).filter_by(name=row.name, version=row.version)
        claim = claim.values(push_status="running", push_worker_id=worker_id)
        return version_records(connection, connection.execute(claim.returning(model_versions)).all())[0]


def finish_push(store: Store, version: ModelVersion, worker_id: str, outcome: Pushed | str) -> None:
    """A text is the reason why it failed."""
    own = update(model_versions).filter_by(name=version.name, version=version.version, push_worker_id=worker_id)
    if isinstance(outcome, str):
        values = {"push_status": "failed", "push_error": redact(outcome)}
    else:
        values = {"push_status": "succeeded", "push_url": outcome.url}
    job_id = version.lineage.job_id
    with store.database.write() as connection:
        if not connection.execute(own.values(**values, push_worker_id=None)).rowcount:
            return
        if isinstance(outcome, str):
            message = f"{version.id} was not pushed. {outcome} The model is kept, and the push can be tried again."
            add_event(connection, job_id, "push_failed", message, level="warning")
            return
        add_event(connection, job_id, "pushed", f"{version.id} is at {outcome.url}.", data={"url": outcome.url})
        if outcome.caveat:
            add_event(connection, job_id, "base_not_pushed", outcome.caveat, level="warning")


def requeue_lost_pushes(store: Store, connection: Connection) -> None:
    live = select(workers.c.id).where(workers.c.seen_at > Now() - store.settings.lease_seconds)
    lost = update(model_versions).filter_by(push_status="running").where(model_versions.c.push_worker_id.not_in(live))
    connection.execute(lost.values(push_status="queued", push_worker_id=None))
