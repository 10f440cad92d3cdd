"""The ranks of `run_on_ranks`, which also note the kernel's peak of their resident memory in each phase of a job."""

import ctypes
import gc
import json
import os
import re
from pathlib import Path

from prefloop_worker.training.core.loop import Loop

_M_MMAP_THRESHOLD = -3
_peaks = {}


def read_peaks(job, rank):
    """For each phase, the most bytes that the rank held beyond those at the job's start."""
    return json.loads((job.folder.path / f"peaks-{rank}.json").read_text())


def _resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(method, phase_of):
    original = getattr(Loop, method)

    def measured(loop, *args, **options):
        if method == "prepare":
            gc.collect()  # the job before
        start, peaks = _peaks.setdefault(loop.context.folder, (_resident_bytes("VmRSS"), {}))
        Path("/proc/self/clear_refs").write_text("5")
        original(loop, *args, **options)
        if method == "_write":
            loop._writer.wait()
        peaks[phase_of(loop)] = max(peaks.get(phase_of(loop), 0), _resident_bytes("VmHWM") - start)
        loop.context.folder.path.mkdir(parents=True, exist_ok=True)
        (loop.context.folder.path / f"peaks-{os.environ['RANK']}.json").write_text(json.dumps(peaks))

    setattr(Loop, method, measured)


def note_peaks():
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 16384)  # freed tensors go back to the system at once
    _measure("prepare", lambda loop: "resuming" if loop.state.step else "loading")
    _measure("_step", lambda loop: "training")
    _measure("_write", lambda loop: "saving in the background" if loop.state.step == 1 else "saving")
