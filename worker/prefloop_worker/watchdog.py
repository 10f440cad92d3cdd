"""The trainer's guard: it ends the trainer, and all that the trainer started, once the supervisor is gone or silent.

It is a process rather than a thread, since a trainer that is stuck in native code would never let a thread run.
"""

import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

# The supervisor's commands, a byte each.
HEARTBEAT = b"."
STOP = b"s"
DUMP_STACK = b"d"

_TICK_SECONDS = 0.1


def start_watchdog(supervisor: socket.socket, patience_seconds: float) -> None:
    """From here on the watchdog alone reads from `supervisor`. It passes commands on as signals."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    trainer = os.getpid()
    if os.fork() == 0:
        try:
            for ignored in (signal.SIGTERM, signal.SIGINT):
                signal.signal(ignored, signal.SIG_IGN)
            _watch(supervisor, trainer, patience_seconds)
        finally:
            _end_group()


def _watch(supervisor: socket.socket, trainer: int, patience_seconds: float) -> None:
    # Ticks are counted rather than the clock read, so that time in which the whole machine slept does not count.
    silent_ticks = 0
    while os.getppid() == trainer:
        if not select.select([supervisor], [], [], _TICK_SECONDS)[0]:
            silent_ticks += 1
            if silent_ticks * _TICK_SECONDS > patience_seconds:
                with suppress(OSError):
                    os.set_blocking(sys.stderr.fileno(), False)  # nobody may be reading
                    os.write(sys.stderr.fileno(), b"The supervisor has stopped sending heartbeats.\n")
                return
            continue
        silent_ticks = 0
        if not (commands := supervisor.recv(4096)):
            return
        if STOP in commands:
            os.kill(trainer, signal.SIGTERM)
        if DUMP_STACK in commands:
            os.kill(trainer, signal.SIGUSR1)


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
