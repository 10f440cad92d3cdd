"""Which events go to a job's `notify.url`. Each is put in the outbox by the transaction that adds it."""

from sqlalchemy import Connection, func, insert, select

from prefloop.jobs.db.database import AnyRow, Now, new_id
from prefloop.jobs.db.tables import events, jobs, notifications
from prefloop.spec.records import ENDED

UNDELIVERED = "notification_failed"
MOST_WARNINGS_OF_A_CODE = 3


def notification_type(level: str, code: str) -> str | None:
    if level == "warning":
        return None if code == UNDELIVERED else "job.warning"
    return f"job.{code}" if code in (*ENDED, "promoted") else None


def queue_notification(connection: Connection, event: AnyRow) -> None:
    if notification_type(event.level, event.code) is None:
        return
    job = connection.execute(select(jobs.c.name, jobs.c.kind, jobs.c.spec).filter_by(id=event.job_id)).one()
    if not job.spec.get("notify") or (event.level == "warning" and _is_repeated(connection, event)):
        return
    connection.execute(
        insert(notifications).values(
            job_id=event.job_id,
            event_id=event.id,
            webhook_id=new_id("msg"),
            url=job.spec["notify"]["url"],
            job_name=job.name,
            job_kind=job.kind,
            event=event._asdict(),
            tries=0,
            due_at=Now(),
            created_at=Now(),
        )
    )


def _is_repeated(connection: Connection, warning: AnyRow) -> bool:
    """Later attempts say the same with other numbers, so only the first to use a code is heard, until a resume."""
    resumed = connection.scalar(select(func.max(events.c.id)).filter_by(job_id=warning.job_id, code="resumed")) or 0
    alike = select(events.c.attempt, events.c.message).filter_by(job_id=warning.job_id, code=warning.code)
    since = alike.where(events.c.level == "warning", events.c.id > resumed, events.c.id < warning.id)
    earlier = connection.execute(since.distinct().limit(MOST_WARNINGS_OF_A_CODE)).all()
    return len(earlier) == MOST_WARNINGS_OF_A_CODE or any(
        each.attempt != warning.attempt or each.message == warning.message for each in earlier
    )
