"""Real jobs under the real supervisor, with the trainer in this process, since a new one takes seconds to start."""

import threading
from dataclasses import dataclass

from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job
from prefloop_worker.failures import describe_failure
from prefloop_worker.supervisor.outcomes import Halted
from prefloop_worker.supervisor.supervisor import Supervisor
from tests.support.jobs import worker
from tests.support.training import Attempt


@dataclass(frozen=True)
class InProcess(Supervisor):
    stop_after: int | None = None
    cancel: bool = False

    def _train(self, attempt, task):
        trainer = Attempt(task, self.settings, self.stop_after)
        try:
            ending = trainer.run().reports[-1]
        except Exception as error:
            ending = describe_failure(error)
        attempt.pending += trainer.reports
        self.store.storage.remove(*attempt.flush())
        if ending.type != "stopped":
            return ending
        if self.cancel:
            cancel_job(self.store, task.job_id)
        return Halted("cancel" if self.cancel else "shutdown")


def run_attempt(store, *, cancel_after=None, shut_down_after=None):
    """One attempt at the next queued job, which is returned as it is afterwards."""
    identity = worker()
    lease = claim_job(store, identity)
    stop = {"stop_after": cancel_after or shut_down_after, "cancel": cancel_after is not None}
    InProcess(store, store.settings, identity.devices, threading.Event(), **stop).run(lease)
    return get_job(store, lease.job_id)
