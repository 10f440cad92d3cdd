"""Following a running trainer until its attempt is decided."""

import logging
import math
import threading
import time

from prefloop.errors import Unavailable
from prefloop.jobs.db.database import AnyRow
from prefloop_worker.failures import INTERNAL_ERROR
from prefloop_worker.protocol import Alive, CheckpointSaved, Failed, Finished, Progress, Report, Stopped
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.attempt import Attempt
from prefloop_worker.supervisor.outcomes import Crashed, Halted, StopReason
from prefloop_worker.supervisor.process import TrainerProcess
from prefloop_worker.watchdog import DUMP_STACK, STOP

Ending = Finished | Halted | Crashed | Failed

_FLUSH_SECONDS = 0.5
_EXIT_SECONDS = 10.0
_SETTLE_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Watch:
    def __init__(
        self, attempt: Attempt, trainer: TrainerProcess, settings: WorkerSettings, shutdown: threading.Event
    ) -> None:
        self._attempt = attempt
        self._trainer = trainer
        self._settings = settings
        self._shutdown = shutdown
        self._loaded = False
        self._last_word: Finished | Stopped | Failed | None = None
        self._stop_reason: StopReason | None = None
        self._heard_at = self._stopped_at = time.monotonic()
        self._flush_at = 0.0
        self._database_down = False

    def until_ended(self) -> Ending:
        """Reports that have not been stored yet are left in the attempt's `pending`."""
        try:
            enforced = self._follow()
        finally:
            self._trainer.end()
        self._take(self._trainer.channel.receive(0))
        if isinstance(self._last_word, Finished):
            return self._last_word
        if isinstance(self._last_word, Stopped):
            return Halted(self._stop_reason or "shutdown")
        ending = enforced or self._last_word or self._trainer.crash()
        if self._stop_reason and not isinstance(ending, Halted):
            return Halted(self._stop_reason, ending.message)
        return ending

    def _follow(self) -> Halted | Crashed | None:
        while self._trainer.exit_code() is None:
            self._take(self._trainer.channel.receive(0.1))
            self._flush()
            self._last_word = self._last_word or self._failure_elsewhere()
            silence = time.monotonic() - self._heard_at
            if isinstance(self._last_word, Failed):
                return self._lost_rank(self._last_word)
            if self._last_word is not None:
                if silence > _EXIT_SECONDS:
                    break
            elif ending := self._lost_node() or self._enforce_stop():
                return ending
            elif silence > (self._settings.stall_seconds if self._loaded else self._settings.load_seconds):
                self._trainer.channel.command(DUMP_STACK)
                time.sleep(_SETTLE_SECONDS)
                return Crashed("trainer_stalled", f"The trainer was silent for {silence:.0f} s. The logs show where.")
        return None

    def _take(self, reports: list[Report]) -> None:
        for report in reports:
            self._heard_at = time.monotonic()
            self._loaded |= isinstance(report, Progress)
            if isinstance(report, Finished | Stopped | Failed):
                self._last_word = self._last_word or report
            elif not isinstance(report, Alive):
                self._attempt.pending.append(report)
            if isinstance(report, CheckpointSaved):
                self._flush_at = 0.0

    def _flush(self) -> None:
        """While the database is down, training goes on and its reports wait here."""
        if time.monotonic() < self._flush_at:
            return
        try:
            self._attempt.store.storage.remove(*self._attempt.flush())
        except Unavailable as error:
            if not self._database_down:
                logger.warning("%s Training goes on, and its reports are kept.", error.message)
            self._database_down = True
        else:
            self._database_down = False
        self._flush_at = time.monotonic() + _FLUSH_SECONDS
        self._take(self._trainer.channel.receive(0))  # or a slow database would pass for a silent trainer

    def _enforce_stop(self) -> Halted | None:
        if self._stop_reason is None:
            self._stop_reason = self._reason_to_stop()
            if self._stop_reason is None:
                return None
            logger.info("Stopping the trainer: %s.", self._stop_reason.replace("_", " "))
            self._stopped_at = time.monotonic()
            self._trainer.channel.command(STOP)
        if not self._loaded:  # it has nothing to save
            return Halted(self._stop_reason)
        grace = self._settings.stop_grace_seconds
        if time.monotonic() - self._stopped_at > grace:
            return Halted(
                self._stop_reason, f"The trainer did not stop within {grace:g} s (PREFLOOP_STOP_GRACE_SECONDS)."
            )
        return None

    def _reason_to_stop(self) -> StopReason | None:
        limit = self._trainer.task.spec.time_limit_seconds
        if self._attempt.cancelled:
            return "cancel"
        if limit is not None and self._attempt.run_seconds > limit:
            return "time_limit"
        return "shutdown" if self._shutdown.is_set() or any(node.stopping for node in self._attempt.nodes) else None

    def _lost_rank(self, failure: Failed) -> Crashed | None:
        """When one rank is killed, the others fail on their next collective. That is a crash, not a bug."""
        if self._trainer.task.spec.resources.ranks == 1 or failure.code != INTERNAL_ERROR:
            return None
        time.sleep(_SETTLE_SECONDS)
        if self._trainer.channel.ranks_gone:
            return self._trainer.crash()
        self._flush()
        if self._database_down and self._trainer.task.spec.resources.nodes > 1:  # a bug will show again
            return Crashed("worker_lost", f"A node may have been lost while the database was down. {failure.message}")
        return self._lost_node(_SETTLE_SECONDS * 0.75)

    def _lost_node(self, silent_seconds: float = math.inf) -> Crashed | None:
        for node in self._attempt.nodes:
            if node.ending and "type" not in node.ending:
                return Crashed(**node.ending | {"message": _on(node, node.ending["message"])})
            if node.silence > silent_seconds:
                return Crashed("worker_lost", _on(node, "Its worker stopped answering."))
        return None

    def _failure_elsewhere(self) -> Failed | None:
        for node in self._attempt.nodes:
            if node.ending and "type" in node.ending:
                return Failed(**node.ending | {"message": _on(node, node.ending["message"])})
        return None


def _on(node: AnyRow, message: str) -> str:
    return f"Node {node.node}, on {node.host}: {message}"
