"""What a trainer tells its supervisor."""

import json
import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from prefloop.files import write_file
from prefloop_worker.protocol import Alive, ArtifactSaved, Event, Link, Metrics, Progress, Report

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 5


def finite(values: Mapping[str, float]) -> dict[str, float]:
    """A metric that is undefined, such as a mean over no rows, is left out."""
    return {name: float(value) for name, value in values.items() if math.isfinite(value)}


class Reporter:
    """Only the main rank's reporter speaks; the others' calls do nothing."""

    def __init__(self, link: Link, artifacts: Path, *, is_main: bool) -> None:
        self._link = link
        self._artifacts = artifacts
        self._is_main = is_main
        self._last_sent = time.monotonic()
        self._said: set[str] = set()
        self._sending = threading.Lock()  # a checkpoint is reported by the thread that wrote it

    def send(self, report: Report) -> None:
        if self._is_main:
            with self._sending:
                self._link.report(report)
            self._last_sent = time.monotonic()

    def alive(self) -> None:
        if time.monotonic() - self._last_sent > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self.send(Alive())

    def info(self, code: str, message: str, **data: Any) -> None:
        self._event("info", code, message, data)

    def info_once(self, code: str, message: str, **data: Any) -> None:
        if code not in self._said:
            self._said.add(code)
            self.info(code, message, **data)

    def warn(self, code: str, message: str, **data: Any) -> None:
        self._event("warning", code, message, data)

    def warn_once(self, code: str, message: str, **data: Any) -> None:
        if code not in self._said:
            self._said.add(code)
            self.warn(code, message, **data)

    def _event(self, level: Literal["info", "warning"], code: str, message: str, data: dict[str, Any]) -> None:
        if self._is_main:
            logger.log(logging.WARNING if level == "warning" else logging.INFO, message)
        self.send(Event(level=level, code=code, message=message, data=data))

    def metrics(self, step: int, group: str, values: Mapping[str, float]) -> None:
        self.send(Metrics(step=step, values={f"{group}/{name}": value for name, value in finite(values).items()}))

    def artifact(self, name: str, step: int, content: bytes) -> None:
        """A later file of the same name replaces this one."""
        if self._is_main:
            write_file(self._artifacts / name, content)
        self.send(ArtifactSaved(name=name, step=step))

    def table(self, name: str, step: int, columns: Sequence[str], rows: Sequence[Sequence[str | float | None]]) -> None:
        table = {"format_version": 1, "columns": list(columns), "rows": [list(row) for row in rows]}
        self.artifact(f"{name}.json", step, json.dumps(table).encode())


class RowProgress:
    def __init__(self, report: Reporter, total_rows: int) -> None:
        self._report = report
        self._total = total_rows
        self._done = 0
        self._started = time.monotonic()
        report.send(Progress(step=0, total_steps=total_rows))

    def advance(self, rows: int) -> None:
        self._done += rows
        eta = (time.monotonic() - self._started) * (self._total - self._done) / self._done
        self._report.send(Progress(step=self._done, total_steps=self._total, eta_seconds=eta))
