"""A worker: it waits for wake-ups from Celery, runs one job at a time, and pushes models to the Hub on the side."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from celery.worker import state as celery_state
from kombu.transport import sqlalchemy as sqlite_transport
from tenacity import stop_when_event_set

from prefloop.errors import PrefloopError, Unavailable
from prefloop.jobs.broker import WAKE_TASK, create_celery, queue_name
from prefloop.jobs.db.database import new_id
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.nodes import find_node_lease, is_gathering
from prefloop.jobs.reconciler import reconciling
from prefloop.jobs.registry.pushes import Pushed, claim_push, finish_push
from prefloop.jobs.store import Store, through_outage
from prefloop.jobs.workers import WorkerIdentity, report_in, sign_off
from prefloop.spec.records import Device
from prefloop_worker.pushing import push_version
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.follower import Follower
from prefloop_worker.supervisor.network import own_address
from prefloop_worker.supervisor.supervisor import Supervisor
from prefloop_worker.supervisor.vllm import vllm_launch

_PUSH_POLL_SECONDS = 2.0
_NODES_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class WorkerService:
    def __init__(self, store: Store, settings: WorkerSettings, devices: list[Device]) -> None:
        self._store = store
        self._settings = settings
        if settings.node_address:
            own_address(store, settings)  # a wrong one stops the worker now, and not a job later
        vllm = vllm_launch(settings, []) is not None
        self._identity = WorkerIdentity(new_id("worker"), socket.gethostname(), os.getpid(), devices, vllm)
        self._busy = threading.Lock()
        self.shutdown = threading.Event()
        self._supervisor = Supervisor(store, settings, devices, self.shutdown)

    def serve(self) -> None:
        """Returns after `shutdown` is set, once the running job has saved a checkpoint and is queued again."""
        devices = ", ".join(device.id for device in self._identity.devices)
        logger.info("Worker %s is taking jobs, on %s.", self._identity.id, devices)
        with reconciling(self._store):
            self._report_in()
            self._in_background(self._consume, 1.0)
            self._in_background(self.take_jobs, self._settings.poll_seconds)  # in case the broker stays down
            self._in_background(self.join_others, _NODES_POLL_SECONDS)
            self._in_background(self.push_models, _PUSH_POLL_SECONDS)
            while not self.shutdown.wait(min(5.0, self._settings.lease_seconds / 4)):
                self._report_in()
            celery_state.should_stop = 0  # leave wake-ups to the other workers
            self._report_in()
            while not self._busy.acquire(timeout=1):
                self._report_in()
        with suppress(Unavailable):
            sign_off(self._store, self._identity.id)
        logger.info("The worker has stopped.")

    def take_jobs(self) -> None:
        """Run queued jobs until there is none. Calling this twice, or for nothing, does no harm.

        A second call waits its turn, which keeps Celery from using up wake-ups that an idle worker could answer.
        """
        with self._busy, suppress(Unavailable):  # the reconciler sends another wake-up
            while not self.shutdown.is_set():
                if lease := claim_job(self._store, self._identity):
                    self._supervisor.run(lease)
                elif node := find_node_lease(self._store, self._identity.id):
                    Follower(self._supervisor, node).run()
                else:
                    return

    def join_others(self) -> None:
        if not self._busy.locked() and (find_node_lease(self._store, self._identity.id) or is_gathering(self._store)):
            self.take_jobs()

    def push_models(self) -> None:
        while not self.shutdown.is_set() and (version := claim_push(self._store, self._identity.id)):
            try:
                outcome: Pushed | str = push_version(self._store, version)
            except PrefloopError as error:
                outcome = error.message
            except Exception as error:  # or it would count as running for as long as this worker lives
                logger.exception("Pushing %s failed.", version.id)
                outcome = f"It met an unexpected {type(error).__name__}. The worker's log has the traceback."
            patiently = through_outage(stop_when_event_set(self.shutdown))
            patiently(finish_push, self._store, version, self._identity.id, outcome)

    def _consume(self) -> None:
        """Celery runs beside the main thread, so that a shutdown never waits for a broker that is down."""
        count = len(self._identity.devices)
        if self._settings.broker_url is None:
            sqlite_transport.Transport.polling_interval = 0.2  # its option of this name is passed on to SQLAlchemy
            self._store.broker.declare(count)
        app = create_celery(self._settings)
        app.set_default()  # where the pool's thread looks the task up

        @app.task(name=WAKE_TASK, shared=False)
        def wake() -> None:
            self.take_jobs()

        app.WorkController(
            hostname=self._identity.id,
            queues=[queue_name(size) for size in range(1, count + 1)],
            pool="threads",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def _report_in(self) -> None:
        with suppress(Unavailable):
            report_in(self._store, self._identity, stopping=self.shutdown.is_set())

    def _in_background(self, chore: Callable[[], None], pause_seconds: float) -> None:
        def repeat() -> None:
            while not self.shutdown.is_set():
                try:
                    with suppress(Unavailable):  # the reconciler's log says so
                        chore()
                except Exception:
                    logger.exception("%s failed, and is tried again.", chore.__name__)
                self.shutdown.wait(pause_seconds)

        threading.Thread(target=repeat, name=chore.__name__, daemon=True).start()
