"""The transactions on either side of writing a finished job's model version."""

from sqlalchemy import update

from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.endings import end_succeeded
from prefloop.jobs.queue.leases import Lease, holding, releasing
from prefloop.jobs.registry.publications import Reservation, confirm_version, reserve_version
from prefloop.jobs.registry.pushes import queue_push
from prefloop.jobs.store import Store
from prefloop.spec.records import JobResult
from prefloop.spec.train import HubPushSpec
from prefloop_worker.protocol import Finished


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
            if target := job.spec.get("push_to_hub"):
                queue_push(connection, written.name, written.version, HubPushSpec.model_validate(target))
        end_succeeded(connection, job.id, JobResult(model=written.id if written else None, metrics=finished.metrics))
