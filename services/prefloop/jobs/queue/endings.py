"""How a job leaves `running` or `queued`. Each function is part of its caller's `Database.write`."""

from typing import Any

from sqlalchemy import Connection, select, update

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs, needs
from prefloop.jobs.queue.events import add_event
from prefloop.logs import redact
from prefloop.spec.records import EventLevel, JobError, JobResult, JobStatus


def end_succeeded(connection: Connection, job_id: str, result: JobResult) -> None:
    _end(connection, job_id, "succeeded", result=result.model_dump(), trained=None)
    message = f"The job succeeded, and published {result.model}." if result.model else "The job succeeded."
    add_event(connection, job_id, "succeeded", message, data=result.model_dump())


def end_failed(connection: Connection, job_id: str, error: JobError) -> None:
    _fail(connection, job_id, error)
    fail_dependents(connection, job_id)


def end_cancelled(connection: Connection, job_id: str) -> None:
    _end(connection, job_id, "cancelled")
    add_event(connection, job_id, "cancelled", "The job was cancelled. `prefloop jobs resume` continues it.")
    fail_dependents(connection, job_id)


def requeue(
    connection: Connection, job: AnyRow, code: str, message: str, *, level: EventLevel = "warning", **values: Any
) -> None:
    """Queue a running job for another attempt, unless the user has cancelled it meanwhile."""
    if job.cancel_requested_at is not None:
        end_cancelled(connection, job.id)
        return
    connection.execute(update(jobs).filter_by(id=job.id).values(status="queued", woken_at=None, **values))
    add_event(connection, job.id, code, message, level=level, data=values)


def retry(connection: Connection, job: AnyRow, fault: JobError, max_retries: int, **values: Any) -> None:
    """After a crash: try again from the newest checkpoint, while the retry budget lasts."""
    if job.retries < max_retries or job.cancel_requested_at is not None:
        message = (
            f"{fault.message} The job goes on from its newest checkpoint (retry {job.retries + 1} of {max_retries})."
        )
        requeue(connection, job, fault.code, message, retries=job.retries + 1, **values)
    else:
        message = (
            f"{fault.message} The job has used its {max_retries} retries without reaching a new checkpoint. "
            "Read its logs, and resume it once the cause is fixed."
        )
        end_failed(connection, job.id, JobError(code=fault.code, message=message))


def fail_dependents(connection: Connection, job_id: str) -> None:
    """Fail all that wait for this failed or cancelled job, directly or not, with its reason."""
    error = connection.scalar(select(jobs.c.error).filter_by(id=job_id))
    reason = f"{job_id} failed: {error['message']}" if error else f"{job_id} was cancelled."
    failure = JobError(code="dependency_failed", message=f"This job could not start, because {reason}", param="after")
    ended = [job_id]
    while ended:
        waiting = select(needs.c.job_id).where(needs.c.kind == "job", needs.c.name.in_(ended))
        ended = list(connection.scalars(select(jobs.c.id).where(jobs.c.id.in_(waiting), jobs.c.status == "queued")))
        for dependent in ended:
            _fail(connection, dependent, failure)


def _fail(connection: Connection, job_id: str, error: JobError) -> None:
    error = error.model_copy(update={"message": redact(error.message)})
    _end(connection, job_id, "failed", error=error.model_dump())
    add_event(
        connection, job_id, "failed", error.message, level="error", data={"code": error.code, "param": error.param}
    )


def _end(connection: Connection, job_id: str, status: JobStatus, **values: Any) -> None:
    ended = {"status": status, "finished_at": Now(), "cancel_requested_at": None}
    connection.execute(update(jobs).filter_by(id=job_id).values(ended | values))
