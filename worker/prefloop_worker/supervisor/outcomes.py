"""What becomes of a job when its attempt ends, with a result or without one."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, update

from prefloop.errors import OutOfMemory
from prefloop.jobs.db.database import AnyRow
from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.endings import end_cancelled, end_failed, end_succeeded, requeue, retry
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.leases import Lease, holding, releasing
from prefloop.jobs.queue.warnings import about_version
from prefloop.jobs.registry.publications import Reservation, confirm_version, reserve_version
from prefloop.jobs.registry.pushes import queue_push
from prefloop.jobs.store import Store
from prefloop.spec.records import JobError, JobResult
from prefloop.spec.train import HubPushSpec
from prefloop_worker.protocol import Failed, Finished

StopReason = Literal["cancel", "shutdown", "time_limit"]

SMALLEST_TOKEN_BUDGET = 16
# A stall is found only after a long wait, and one that comes back has a cause that retrying will not cure.
_STALL_RETRIES = 2
_FIRST_PAUSE_SECONDS = 15
_LONGEST_PAUSE_SECONDS = 600


@dataclass(frozen=True)
class Halted:
    """The trainer was told to stop. `trouble` is why it may not have saved a last checkpoint."""

    reason: StopReason
    trouble: str | None = None


@dataclass(frozen=True)
class Crashed:
    """The trainer died or hung, through no fault of the job as far as can be told."""

    code: Literal["trainer_crashed", "trainer_stalled", "out_of_memory", "worker_lost"]
    message: str
    token_budget: int | None = None


def settle_attempt(store: Store, lease: Lease, ending: Halted | Crashed | Failed) -> None:
    with releasing(store, lease) as (connection, job):
        if isinstance(ending, Halted) and ending.trouble:
            message = f"No last checkpoint was saved. {ending.trouble}"
            add_event(connection, job.id, "stopped_without_checkpoint", message, level="warning")
        if job.status != "running":  # it was cancelled while the trainer wound down
            return
        if job.cancel_requested_at is not None:
            end_cancelled(connection, job.id)
        elif isinstance(ending, Halted):
            _after_halt(connection, job, ending.reason)
        elif isinstance(ending, Crashed):
            _after_crash(store, connection, job, ending)
        else:
            _after_failure(store, connection, job, ending)


def _after_halt(connection: Connection, job: AnyRow, reason: StopReason) -> None:
    if reason == "time_limit":
        message = (
            f"The job reached its time limit of {job.spec['time_limit_seconds']} s. Resume it to run as long again."
        )
        end_failed(connection, job.id, JobError(code="time_limit", message=message, param="time_limit_seconds"))
    else:
        message = "The worker or its trainer was told to shut down. The job goes on from its newest checkpoint."
        requeue(connection, job, "requeued", message, level="info")


def _after_crash(store: Store, connection: Connection, job: AnyRow, crash: Crashed) -> None:
    budget = store.settings.max_retries
    budget = min(budget, _STALL_RETRIES) if crash.code == "trainer_stalled" else budget
    fault, values = JobError(code=crash.code, message=crash.message), {}
    if half := _halved(crash.token_budget):
        fault.message += f" The token budget is halved, to {half}."
        values["token_budget"] = half
    retry(connection, job, fault, budget, **values)


def _after_failure(store: Store, connection: Connection, job: AnyRow, failure: Failed) -> None:
    if failure.code == OutOfMemory.code and (half := _halved(failure.token_budget)):
        message = (
            f"The job ran out of memory at a token budget of {failure.token_budget}. "
            f"It goes on from its newest checkpoint at {half}, which changes the speed and not the result."
        )
        requeue(connection, job, OutOfMemory.code, message, token_budget=half)
    elif failure.transient and job.retries < store.settings.max_retries:
        pause_seconds = min(_FIRST_PAUSE_SECONDS * 2**job.retries, _LONGEST_PAUSE_SECONDS)
        message = (
            f"{failure.message} The job is tried again in {pause_seconds} s "
            f"(retry {job.retries + 1} of {store.settings.max_retries})."
        )
        requeue(connection, job, "service_unavailable", message, pause_seconds=pause_seconds, retries=job.retries + 1)
    else:
        end_failed(connection, job.id, JobError(code=failure.code, message=failure.message, param=failure.param))


def _halved(token_budget: int | None) -> int | None:
    return token_budget // 2 if token_budget and token_budget // 2 >= SMALLEST_TOKEN_BUDGET else None


def reserve_result(store: Store, lease: Lease, finished: Finished) -> Reservation | None:
    """After this, a crash costs no training: the next attempt takes up the same reservation."""
    with holding(store, lease, alone=True) as (connection, job):
        if finished.publish_step is None or job.status != "running":
            return None
        connection.execute(update(jobs).filter_by(id=job.id).values(trained=finished.model_dump()))
        return reserve_version(store, connection, job, finished.publish_step, metrics=finished.metrics)


def complete_job(store: Store, lease: Lease, finished: Finished, written: Reservation | None) -> None:
    with releasing(store, lease) as (connection, job):
        if job.status != "running":  # it was cancelled first; resuming finds the last checkpoint
            return
        if written:
            confirm_version(connection, written.name, written.version)
            for warning in finished.warnings:
                message, data = about_version(written.id, warning.message), warning.data | {"model": written.id}
                add_event(connection, job.id, warning.code, message, level="warning", data=data)
            if (target := job.spec.get("push_to_hub")) and written.id != (job.result or {}).get("model"):
                queue_push(connection, written.name, written.version, HubPushSpec.model_validate(target))
        model = written.id if written else None
        end_succeeded(
            connection, job.id, JobResult(model=model, metrics=finished.metrics, promotion=finished.promotion)
        )
