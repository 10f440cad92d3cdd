"""One of the launcher's processes, which is started again when it dies."""

import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

_HEALTHY_SECONDS = 20.0
_LONGEST_PAUSE_SECONDS = 10.0

logger = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    arguments: list[str]
    """A module's name, and its arguments."""
    environment: dict[str, str] = field(repr=False)
    grace_seconds: float
    log: Path | None
    """Where its output goes. None is the launcher's own output."""
    process: subprocess.Popen[bytes] | None = None
    _started_at: float = 0.0
    _pause_seconds: float = 0.0
    _restart_at: float | None = None

    @property
    def pid(self) -> int | None:
        """None while it is not running."""
        process = self.process
        return process.pid if process and process.poll() is None else None

    def start(self) -> None:
        with self.log.open("ab") if self.log else nullcontext() as output:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "prefloop.cli.launcher.tether", str(self.grace_seconds), *self.arguments],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches only the launcher, which stops the services in order
            )
        self._started_at, self._restart_at = time.monotonic(), None

    def keep_running(self) -> None:
        if self.process is None or self.pid:
            return
        now = time.monotonic()
        if self._restart_at is None:
            healthy = now - self._started_at > _HEALTHY_SECONDS
            self._pause_seconds = 0.25 if healthy else min(2 * self._pause_seconds + 0.25, _LONGEST_PAUSE_SECONDS)
            self._restart_at = now + self._pause_seconds
            logger.warning("The %s ended with status %d, and is started again.", self.name, self.process.returncode)
            self._close_tether()
        elif now >= self._restart_at:
            self.start()

    def ask_to_stop(self) -> None:
        if self.process and self.pid:
            self.process.terminate()
            self.process.send_signal(signal.SIGCONT)

    def wait(self) -> None:
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self.grace_seconds)

    def kill(self) -> None:
        if self.process and (pid := self.pid):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            self.process.wait()
        self._close_tether()

    def last_words(self) -> str:
        if self.log is None:
            return "Its output is above."
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return f"{lines[-1] if lines else 'It wrote nothing.'} (See {self.log}.)"

    def _close_tether(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()
