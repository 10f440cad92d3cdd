"""The trainer process's entry: `python -m prefloop_worker.trainer SOCKET PATIENCE_SECONDS`, on every rank.

It connects before anything slow is imported, so that a trainer which is still loading already has its watchdog.
"""

import faulthandler
import json
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from prefloop.logs import configure_logging, job_context
from prefloop.settings import Settings
from prefloop_worker.failures import describe_failure
from prefloop_worker.importing import importing_libraries
from prefloop_worker.protocol import Link, Report, Task
from prefloop_worker.watchdog import start_watchdog

Run = Callable[[Task, Link, Settings], None]

logger = logging.getLogger("prefloop_worker.trainer")


class TrainerSettings(Settings):
    waits_for_storage: ClassVar[bool] = True


class SocketLink:
    """Reports travel as lines of JSON. A request to stop is SIGTERM, from the watchdog or from anyone else."""

    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._lock = threading.Lock()
        self._stop = False
        signal.signal(signal.SIGTERM, self._on_stop)

    def report(self, report: Report) -> None:
        document = report.model_dump()
        for field in {"values", "metrics"} & document.keys():
            document[field] = {name: value for name, value in document[field].items() if math.isfinite(value)}
        with self._lock:
            self._supervisor.sendall(json.dumps(document, default=_plain).encode() + b"\n")

    def stop_requested(self) -> bool:
        return self._stop

    def _on_stop(self, *_: object) -> None:
        self._stop = True


def main(run: Run) -> NoReturn:
    path, patience_seconds = sys.argv[1], float(sys.argv[2])
    supervisor = socket.socket(socket.AF_UNIX)
    supervisor.settimeout(patience_seconds)
    supervisor.connect(path)
    with supervisor.makefile("rb") as lines:
        task_line = lines.readline()
    supervisor.settimeout(None)
    link = SocketLink(supervisor)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    start_watchdog(supervisor, patience_seconds)
    supervisor.sendall(b"\n")  # commands may follow
    try:
        task, settings = Task.model_validate(json.loads(task_line)), TrainerSettings()
        configure_logging(
            f"trainer-{os.environ['RANK']}" if "RANK" in os.environ else "trainer", settings, style="text"
        )
        with job_context(task.job_id):
            run(task, link, settings)
    except BaseException as error:
        logger.exception("The job failed.")
        link.report(describe_failure(error))
        # Wait to be ended. If this rank left, the others would fail too, and hide the cause.
        while True:
            time.sleep(1)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # tearing torch down takes a second, and a library's thread may hold it up for good


def _train(task: Task, link: Link, settings: Settings) -> None:
    with importing_libraries():
        from prefloop_worker.training.run import run

    run(task, link, settings)


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    main(_train)
