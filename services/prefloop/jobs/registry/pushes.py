"""Pushes to the Hugging Face Hub. Anyone may ask for one; a worker, which holds the token, carries it out."""

from sqlalchemy import Connection, select, update

from prefloop.errors import Conflict, InvalidInput
from prefloop.jobs.db.database import Now
from prefloop.jobs.db.tables import model_versions, workers
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.registry.versions import version_id, version_record, version_rows
from prefloop.jobs.store import Store
from prefloop.logs import redact
from prefloop.spec.records import ModelVersion
from prefloop.spec.train import HubPushSpec

_QUEUED = select(model_versions).filter_by(push_status="queued").order_by(model_versions.c.created_at).limit(1)


def request_push(store: Store, reference: str, target: HubPushSpec | None = None) -> ModelVersion:
    """Queue a push of a version. Without a `target`, try the last one again."""
    with store.database.write() as connection:
        row = version_rows(connection, reference)[0]
        if row.push_status == "running":
            raise Conflict(f"{version_id(row)} is being pushed to {row.push_repo}. Wait for that to end.")
        if target is None and row.push_repo is None:
            raise InvalidInput("repo: This version has not been pushed before. Name a repository.", param="repo")
        queue_push(
            connection, row.name, row.version, target or HubPushSpec(repo=row.push_repo, private=row.push_private)
        )
        return version_record(version_rows(connection, version_id(row))[0])


def queue_push(connection: Connection, name: str, version: int, target: HubPushSpec) -> None:
    queued = {"push_status": "queued", "push_repo": target.repo, "push_private": target.private}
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
        return version_record(connection.execute(claim.returning(model_versions)).one())


def finish_push(store: Store, version: ModelVersion, worker_id: str, *, url: str | None, error: str | None) -> None:
    own = update(model_versions).filter_by(name=version.name, version=version.version, push_worker_id=worker_id)
    outcome = {
        "push_status": "failed" if error else "succeeded",
        "push_url": url,
        "push_error": error and redact(error),
    }
    with store.database.write() as connection:
        if not connection.execute(own.values(outcome | {"push_worker_id": None})).rowcount:
            return
        if error:
            message = f"{version.id} was not pushed. {error} The model is kept, and the push can be tried again."
            add_event(connection, version.lineage.job_id, "push_failed", message, level="warning")
        else:
            add_event(connection, version.lineage.job_id, "pushed", f"{version.id} is at {url}.", data={"url": url})


def requeue_lost_pushes(store: Store, connection: Connection) -> None:
    live = select(workers.c.id).where(workers.c.seen_at > Now() - store.settings.lease_seconds)
    lost = update(model_versions).filter_by(push_status="running").where(model_versions.c.push_worker_id.not_in(live))
    connection.execute(lost.values(push_status="queued", push_worker_id=None))
