"""`python -m prefloop_worker`."""

import argparse
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

from prefloop.errors import PrefloopError
from prefloop.jobs.store import Store
from prefloop.logs import configure_logging
from prefloop.storage.opening import open_storage
from prefloop_worker.service import WorkerService
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.hardware import find_devices


def run(share: int = 0, shares: int = 1) -> NoReturn:
    settings = WorkerSettings()
    configure_logging("worker" if shares == 1 else f"worker-{share + 1}", settings)
    devices = find_devices(settings.devices, share=share, shares=shares)
    open_storage(settings).check(writes=True)
    service = WorkerService(Store.open(settings), settings, devices)

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGINT and service.shutdown.is_set():
            os._exit(130)  # a second Ctrl-C; the watchdog ends the trainer
        # The main thread may have been interrupted while it held the event's lock.
        threading.Thread(target=service.shutdown.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    service.serve()
    logging.shutdown()
    os._exit(0)  # Celery's thread or an upload may be waiting on the network, and nothing of theirs needs saving


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m prefloop_worker", description="Run a Prefloop worker.")
    parser.add_argument("--share", type=int, default=0, help="this worker's number, from 0")
    parser.add_argument("--shares", type=int, default=1, help="how many workers divide this machine's GPUs")
    arguments = parser.parse_args()
    try:
        run(arguments.share, arguments.shares)
    except PrefloopError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
