"""One attempt at a job, from its lease to its outcome."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from tenacity import stop_after_delay, stop_when_event_set

from prefloop.errors import PrefloopError, Unavailable
from prefloop.jobs.queue.leases import Lease, LeaseLost, holding
from prefloop.jobs.queue.nodes import dismiss_nodes, launch_nodes
from prefloop.jobs.registry.publications import Reservation
from prefloop.jobs.store import Store, through_outage
from prefloop.logs import job_context
from prefloop.spec.records import Device
from prefloop_worker.failures import describe_failure
from prefloop_worker.protocol import Failed, Finished, Task
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.attempt import Attempt
from prefloop_worker.supervisor.network import Meeting, hosting, own_address
from prefloop_worker.supervisor.outcomes import complete_job, reserve_result, settle_attempt
from prefloop_worker.supervisor.outputs import Outputs
from prefloop_worker.supervisor.process import TRAINER_MODULE, TrainerProcess
from prefloop_worker.supervisor.promotion import Comparison, decide_promotion, explain_failure
from prefloop_worker.supervisor.vllm import vllm_launch
from prefloop_worker.supervisor.watch import Ending, Watch

_PATIENCE_AT_SHUTDOWN_SECONDS = 15.0

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Supervisor:
    store: Store
    settings: WorkerSettings
    devices: list[Device]
    shutdown: threading.Event
    trainer_module: str = TRAINER_MODULE

    def run(self, lease: Lease) -> None:
        """Whatever happens, the trainer is gone afterwards and the worker can take the next job."""
        with job_context(lease.job_id), self._renewing(lease):
            logger.info("Attempt %d started.", lease.attempt)
            try:
                try:
                    self._run(lease)
                except LeaseLost:
                    raise
                except Exception as error:
                    unexpected = not isinstance(error, PrefloopError)
                    logger.error("Attempt %d failed: %s", lease.attempt, error, exc_info=unexpected)
                    self.patiently(settle_attempt, self.store, lease, describe_failure(error))
            except LeaseLost as lost:
                logger.warning("%s Another attempt takes it from here.", lost)

    def _run(self, lease: Lease) -> None:
        self.store.database.keep_spare_room()
        attempt, folder = Attempt(self.store, lease), self.store.layout.attempt(lease.job_id, lease.attempt)
        start = self.patiently(attempt.begin)
        with Outputs(self.store, folder.log, folder.artifacts, attempt.news.put) as outputs:
            ending = start if isinstance(start, Finished) else self._train(attempt, start)
            if isinstance(ending, Finished):
                ending = self._publish(attempt, ending, outputs)
        if not isinstance(ending, Finished):
            self.patiently(settle_attempt, self.store, lease, ending)
        logger.info(
            "Attempt %d ended: %s.", lease.attempt, getattr(ending, "code", getattr(ending, "reason", "finished"))
        )

    def _train(self, attempt: Attempt, task: Task) -> Ending:
        storage, folder = self.store.storage, self.store.layout.attempt(task.job_id, task.attempt)
        for earlier in attempt.earlier:
            self.patiently(storage.remove_leftovers, earlier.checkpoints, 0)
            shutil.rmtree(earlier.vllm, ignore_errors=True)
        count = task.spec.resources.devices
        if not task.gate and (wanted := task.spec.vllm_devices()):
            task.vllm = vllm_launch(self.settings, self.devices[count : count + wanted])
        with self._leading(attempt.lease, task) as meeting:
            trainer = TrainerProcess(
                task, self.settings, self.devices[:count], folder.log, self.trainer_module, meeting
            )
            ending = Watch(attempt, trainer, self.settings, self.shutdown).until_ended()
            shutil.rmtree(folder.vllm, ignore_errors=True)
            storage.remove(*self.patiently(attempt.flush))
        return ending

    @contextmanager
    def _leading(self, lease: Lease, task: Task) -> Iterator[Meeting | None]:
        """The job's further nodes train along for as long as the block runs."""
        if task.spec.resources.nodes == 1:
            yield None
            return
        own = own_address(self.store, self.settings)
        with hosting(task, own) as launch:
            self.patiently(launch_nodes, self.store, lease, launch.model_dump(mode="json"))
            try:
                yield Meeting(launch, 0, own)
            finally:
                self.patiently(dismiss_nodes, self.store, lease)

    def _publish(self, attempt: Attempt, finished: Finished, outputs: Outputs) -> Ending:
        ending: Ending = finished
        if reservation := self.patiently(reserve_result, self.store, attempt.lease, finished):
            self.patiently(reservation.write, self.store)
            ending = self._promote(attempt, reservation)
        if isinstance(ending, Finished):
            self.patiently(outputs.send)
            self.patiently(complete_job, self.store, attempt.lease, ending, reservation)
        return ending

    def _promote(self, attempt: Attempt, written: Reservation) -> Ending:
        """Compares again for as long as someone else moves the alias meanwhile."""
        comparison = None
        while isinstance(
            step := self.patiently(decide_promotion, self.store, attempt.lease, written, comparison), Task
        ):
            assert step.gate is not None
            ending = self._train(attempt, step)
            if not isinstance(ending, Finished):
                return explain_failure(ending, step.gate) if isinstance(ending, Failed) else ending
            comparison = Comparison(step.gate, ending.metrics)
        return step

    @contextmanager
    def _renewing(self, lease: Lease) -> Iterator[None]:
        """Keep the lease through work that may block for long, such as copying or removing a large model."""
        done = threading.Event()

        def renew() -> None:
            while not done.wait(self.settings.lease_seconds / 4):
                with suppress(Unavailable, LeaseLost), holding(self.store, lease):
                    pass

        thread = threading.Thread(target=renew, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def patiently(self, transaction: Callable[..., Result], *arguments: object) -> Result:
        """Wait out an outage. A worker that is shutting down soon gives up, and lets the lease run out."""
        with suppress(Unavailable):
            return through_outage(stop_when_event_set(self.shutdown))(transaction, *arguments)
        try:
            return through_outage(stop_after_delay(_PATIENCE_AT_SHUTDOWN_SECONDS))(transaction, *arguments)
        except Unavailable as error:
            raise LeaseLost(f"{error.message} The worker is shutting down.") from error
