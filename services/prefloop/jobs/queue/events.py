"""A job's events: what happened to it, in order."""

from typing import Any

from sqlalchemy import Connection, insert, select, update

from prefloop.jobs.db.database import Now, fetch_page
from prefloop.jobs.db.tables import events, jobs
from prefloop.jobs.queue.outbox import queue_notification
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.logs import redact, redact_document
from prefloop.spec.records import EventLevel, JobEvent, Page


def add_event(
    connection: Connection,
    job_id: str,
    code: str,
    message: str,
    *,
    level: EventLevel = "info",
    data: dict[str, Any] | None = None,
) -> None:
    """The id comes from the job's row, whose lock makes events commit in order: a reader can never skip one."""
    numbered = update(jobs).where(jobs.c.id == job_id).values(last_event=jobs.c.last_event + 1)
    if job := connection.execute(numbered.returning(jobs.c.last_event, jobs.c.attempt)).first():
        added = insert(events).values(
            job_id=job_id,
            id=job.last_event,
            attempt=job.attempt,
            level=level,
            code=code,
            message=redact(message),
            data=redact_document(data or {}),
            created_at=Now(),
        )
        queue_notification(connection, connection.execute(added.returning(events)).one())


def list_events(store: Store, job_id: str, *, after: int = 0, limit: int = 200) -> Page[JobEvent]:
    """Oldest first. A job's status changes in the same transaction as the event that says so."""
    with store.database.read() as connection:
        after = max(0, min(after, job_row(connection, job_id).last_event))
        query = select(events).where(events.c.job_id == job_id, events.c.id > after).order_by(events.c.id)
        rows, has_more = fetch_page(connection, query, limit)
    return Page(data=[JobEvent.model_validate(row._asdict()) for row in rows], has_more=has_more)
