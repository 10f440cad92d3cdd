"""A further node of an attempt. It runs its ranks, and leaves all decisions and reports to node 0."""

import logging
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from prefloop.errors import PrefloopError, Unavailable
from prefloop.jobs.queue.leases import LeaseLost
from prefloop.jobs.queue.nodes import NodeLease, leave, read_launch, renew_node
from prefloop.logs import job_context
from prefloop_worker.failures import INTERNAL_ERROR, describe_failure
from prefloop_worker.protocol import Failed
from prefloop_worker.supervisor.network import Launch, Meeting, own_address
from prefloop_worker.supervisor.outputs import Outputs
from prefloop_worker.supervisor.process import TrainerProcess
from prefloop_worker.supervisor.supervisor import Supervisor
from prefloop_worker.watchdog import STOP

_TICK_SECONDS = 0.4
_LEEWAY_SECONDS = 10.0

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, supervisor: Supervisor, lease: NodeLease) -> None:
        self._supervisor, self._store, self._settings = supervisor, supervisor.store, supervisor.settings
        self._lease = lease
        self._folder = self._store.layout.attempt(lease.job_id, lease.attempt)
        self._launch: Launch | None = None
        self._trainer: TrainerProcess | None = None
        self._ending: dict[str, Any] | None = None
        self._reached_at = 0.0
        self._stopping_since: float | None = None

    def run(self) -> None:
        """Whatever happens, the ranks are gone afterwards and the worker can take the next job."""
        lease = self._lease
        with job_context(lease.job_id), suppress(LeaseLost):
            logger.info("This worker is node %d of attempt %d.", lease.node, lease.attempt)
            fault = None
            with ExitStack() as cleanup, suppress(LeaseLost):
                while (fault := self._tick(cleanup)) is None:
                    time.sleep(_TICK_SECONDS)
            self._supervisor.patiently(leave, self._store, lease, fault)
            logger.info("Node %d has left attempt %d.", lease.node, lease.attempt)

    def _tick(self, cleanup: ExitStack[bool | None]) -> str | None:
        """Why this node must end the attempt itself, if it must."""
        if self._trainer:
            self._note_ending(self._trainer)
        with suppress(Unavailable):  # training goes on without the database
            renew_node(self._store, self._lease, stopping=self._supervisor.shutdown.is_set(), ending=self._ending)
            if not self._launch and not self._ending and (document := read_launch(self._store, self._lease)):
                self._start(document, cleanup)
        return self._overdue_shutdown() or (self._lost_first_node(self._launch) if self._launch else None)

    def _start(self, document: dict[str, Any], cleanup: ExitStack[bool | None]) -> None:
        supervisor, log = self._supervisor, self._folder.node_log(self._lease.node)
        try:
            launch = self._launch = Launch.model_validate(document)
            self._reached_at = time.monotonic()
            meeting = Meeting(launch, self._lease.node, own_address(self._store, self._settings))
            cleanup.enter_context(Outputs(self._store, log))
            devices = supervisor.devices[: launch.task.spec.resources.devices]
            self._trainer = TrainerProcess(
                launch.task, self._settings, devices, log, supervisor.trainer_module, meeting
            )
            cleanup.callback(self._trainer.end)
        except Exception as error:
            logger.error("Its trainer could not be started: %s", error, exc_info=not isinstance(error, PrefloopError))
            self._ending = describe_failure(error).model_dump()

    def _note_ending(self, trainer: TrainerProcess) -> None:
        """A rank that has failed lives on until node 0 has heard of it, or the others would fail and hide the cause.

        So one that is gone has died, which explains any unexpected error; or training is over, as node 0 knows by then.
        """
        failed = [report for report in trainer.channel.receive(0) if isinstance(report, Failed)]
        if failed and not self._ending:
            self._ending = failed[0].model_dump()
        is_unexplained = not self._ending or self._ending["code"] == INTERNAL_ERROR
        if is_unexplained and (trainer.channel.ranks_gone or trainer.exit_code()):
            self._ending = asdict(trainer.crash())

    def _overdue_shutdown(self) -> str | None:
        """Node 0 stops all ranks after a checkpoint. The ranks are told too, in case the database is down."""
        if not self._supervisor.shutdown.is_set():
            return None
        if self._stopping_since is None:
            self._stopping_since = time.monotonic()
            if self._trainer:
                self._trainer.channel.command(STOP)
        if time.monotonic() - self._stopping_since < self._settings.stop_grace_seconds + _LEEWAY_SECONDS:
            return None
        return f"Node {self._lease.node} of attempt {self._lease.attempt} was shut down."

    def _lost_first_node(self, launch: Launch) -> str | None:
        """Ranks that cannot reach each other would hang, though both their workers kept their leases."""
        patience_seconds = self._settings.lease_seconds / 2
        try:
            socket.create_connection((launch.address, launch.beacon_port), min(2.0, patience_seconds / 2)).close()
            self._reached_at = time.monotonic()
        except OSError as error:
            if isinstance(error, ConnectionRefusedError) or time.monotonic() - self._reached_at > patience_seconds:
                return (
                    f"Node {self._lease.node} of attempt {self._lease.attempt} cannot reach node 0 at {launch.address} "
                    f"({error.strerror or error}). If that worker lives, check its PREFLOOP_NODE_ADDRESS, and that no "
                    "firewall stands between them."
                )
        return None
