"""An evaluation's progress, in rows."""

import time

from prefloop_worker.protocol import Progress
from prefloop_worker.training.core.reporter import Reporter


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
