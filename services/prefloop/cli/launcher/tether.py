"""`python -m prefloop.cli.launcher.tether GRACE_SECONDS MODULE …` runs a service that stops when its launcher does.

The launcher holds the other end of standard input, which the system closes even after `kill -9`.
"""

import os
import runpy
import signal
import sys
import threading
import time


def _stop_with_launcher(pipe: int, grace_seconds: float) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace_seconds)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    grace_seconds, sys.argv = float(sys.argv[1]), sys.argv[2:]
    threading.Thread(target=_stop_with_launcher, args=(sys.stdin.fileno(), grace_seconds), daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
