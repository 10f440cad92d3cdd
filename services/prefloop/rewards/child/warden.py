"""The process between the caller and the work: it watches memory, and leaves nothing behind once either has ended.

It runs none of the work itself, so it still acts when the work holds the GIL or the caller is killed.
"""

import ctypes
import faulthandler
import os
import resource
import shutil
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from prefloop.rewards.child.answering import answer_requests

_POLL_SECONDS = 0.05
_POLLS_PER_CENSUS = 5  # finding descendants reads all of /proc
_STACK_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def main(caller: int, channel: int, last_words: int, memory_mb: int) -> None:
    folder = Path.cwd()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # a daemon that the work starts stays a descendant
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    if (worker := os.fork()) == 0:
        _work(channel, last_words)
    try:
        os.write(last_words, f"\nending: {_watch(caller, worker, memory_mb << 20, stops)}\n".encode())
    finally:
        _kill_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _work(channel: int, last_words: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for descriptor in (channel, last_words):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(last_words, all_threads=False)
    faulthandler.register(signal.SIGUSR1, last_words, all_threads=False, chain=True)
    with suppress(OSError):  # if the machine runs out first, the kernel takes this process and not the trainer
        Path("/proc/self/oom_score_adj").write_text("1000")
    answer_requests(channel)
    os._exit(0)


def _watch(caller: int, worker: int, most_bytes: int, stops: list[int]) -> str:
    """Returns the worker's exit status, or `memory`."""
    polls, family = count(), []
    while (status := _reap(worker)) is None:
        if next(polls) % _POLLS_PER_CENSUS == 0:
            family = psutil.Process().children(recursive=True)
        too_large = _exceeds(family, most_bytes)
        if too_large or stops or os.getppid() != caller:
            os.kill(worker, signal.SIGUSR1)  # it writes its stack and dies
            with suppress(psutil.Error):
                psutil.Process(worker).wait(_STACK_SECONDS)
            return "memory" if too_large else str(-signal.SIGTERM)
        time.sleep(_POLL_SECONDS)
    return str(status)


def _reap(worker: int) -> int | None:
    """Collect the orphans that have ended. Returns the worker's exit status, once it has one."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == worker:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _exceeds(family: list[psutil.Process], most_bytes: int) -> bool:
    """By resident memory, since torch reserves far more addresses than it uses.

    Pages that forked processes share count once, which is slow to work out and so is done only near the limit.
    """
    return all(sum(_bytes(each, exact) for each in family) > most_bytes for exact in (False, True))


def _bytes(process: psutil.Process, exact: bool) -> int:
    with suppress(psutil.Error, AttributeError):
        if exact:
            return process.memory_full_info().pss
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _kill_descendants() -> None:
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.005)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
