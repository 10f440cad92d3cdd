"""Keeping the time limit: each row gets a share of what is left, and its process is ended when that is over."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.compare.contender import QUIET
from benchmarks.compare.plan import BenchmarkError
from benchmarks.gpu.plan import Plan, Result
from prefloop.files import write_record
from prefloop.machine import cuda_variables
from prefloop_worker.supervisor.hardware import find_devices, gpu_names
from prefloop_worker.supervisor.process import end_process

# A row may take this many times its even share of the time that is left. So one that hangs leaves time for the rest.
_EVEN_SHARES = 3
_STDERR = 2


def measure_rows(plan: Plan, rows: Sequence[tuple[str, str]], deadline: float) -> Iterator[Result]:
    """A result for each (work, contender), by `deadline`. One process serves as many as it can: starting is slow."""
    process = _start(plan, rows)
    try:
        if not _wait(process, plan.machine_file.exists, deadline):
            raise BenchmarkError(f"The model was not made. {_why_not(process, deadline)}")
        for place, row in enumerate(rows):
            until = time.monotonic() + (deadline - time.monotonic()) * min(_EVEN_SHARES / (len(rows) - place), 1)
            while not _wait(process, lambda row=row: _read(plan, *row).done, until):
                if process.returncode != 0 or time.monotonic() >= until:
                    break
                process = _start(plan, rows[place:])  # the one before has left, to free its GPU
            if not (result := _read(plan, *row)).done:
                result.problem = _why_not(process, until)
                end_process(process)
                if rows[place + 1 :] and time.monotonic() < deadline:
                    process = _start(plan, rows[place + 1 :])
            yield result
    finally:
        end_process(process)


def _start(plan: Plan, rows: Sequence[tuple[str, str]]) -> subprocess.Popen[bytes]:
    write_record(plan_file := plan.scratch / "plan.json", plan)
    environment = QUIET | dict(os.environ) | cuda_variables(os.environ) | {"HF_HUB_OFFLINE": "1"}
    # Only the first GPU, since transformers' Trainer would spread over all of them.
    environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_names(find_devices([])[:1]))
    command = [sys.executable, "-m", "benchmarks.gpu.measure", str(plan_file), *map(":".join, rows)]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], env=environment, stdout=_STDERR, start_new_session=True
    )


def _wait(process: subprocess.Popen[bytes], is_done: Callable[[], bool], until: float) -> bool:
    while process.poll() is None and time.monotonic() < until and not is_done():
        time.sleep(0.1)
    return is_done()


def _read(plan: Plan, work: str, contender: str) -> Result:
    file = plan.result_file(work, contender)
    return Result.model_validate_json(file.read_bytes()) if file.exists() else Result(work=work, contender=contender)


def _why_not(process: subprocess.Popen[bytes], until: float) -> str:
    if time.monotonic() >= until:
        return "Its time ran out (--seconds)."
    return f"Its process ended with status {process.returncode}. Its output is above."
