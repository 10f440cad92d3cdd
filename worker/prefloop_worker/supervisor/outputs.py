"""Sending an attempt's log, plots and tables to the bucket while it runs, so that training waits for none of them."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from prefloop.errors import PrefloopError
from prefloop.jobs.store import Store
from prefloop.storage.base import LEFTOVER_SECONDS
from prefloop_worker.protocol import Event

_PAUSE_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Outputs:
    """Also keeps the job's folder in this machine's cache. With no bucket it does nothing."""

    def __init__(
        self, store: Store, log: Path, artifacts: Path | None = None, tell: Callable[[Event], None] = lambda _: None
    ) -> None:
        self._store, self._log, self._artifacts, self._tell = store, log, artifacts, tell
        self._sent_bytes = 0
        self._sent_files: set[tuple[str, int]] = set()
        self._sending = threading.Lock()
        self._ended = threading.Event()
        self._held = ExitStack()
        self._is_failing = False

    def __enter__(self) -> Self:
        if self._store.settings.has_bucket:
            self._held.enter_context(self._store.storage.working_in(self._log))
            threading.Thread(target=self._keep_sending, name="outputs", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._try_sending()
        self._ended.set()
        if not self._is_failing:
            self._held.close()

    def send(self) -> None:
        """All that has been written by now."""
        if not self._store.settings.has_bucket:
            return
        storage = self._store.storage
        with self._sending:
            for path in self._artifacts.glob("[!.]*") if self._artifacts else ():
                if (file := (path.name, path.stat().st_mtime_ns)) not in self._sent_files:
                    storage.send_file(path)
                    self._sent_files.add(file)
            with suppress(FileNotFoundError):  # no trainer has been started
                self._sent_bytes = storage.send_log(self._log, self._sent_bytes)

    def _try_sending(self) -> None:
        try:
            self.send()
        except (PrefloopError, OSError) as error:
            if not self._is_failing:
                message = f"{error} The job's log and plots are sent later, and its checkpoints wait."
                logger.warning(message)
                self._tell(Event(level="warning", code="storage_waiting", message=message))
            self._is_failing = True
        else:
            if self._is_failing:
                self._tell(Event(code="storage_recovered", message="The bucket is back."))
            self._is_failing = False

    def _keep_sending(self) -> None:
        """After an attempt that an outage ended, for another day."""
        while not self._ended.wait(_PAUSE_SECONDS):
            self._try_sending()
        deadline = time.monotonic() + LEFTOVER_SECONDS
        while self._is_failing and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            self._try_sending()
        self._held.close()
