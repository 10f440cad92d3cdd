"""Clocks, peak memory and the machine's best matmul rate."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
import transformers


def on_gpu() -> bool:
    return torch.cuda.is_available()


def now() -> float:
    """The time once the GPU, if there is one, has finished what it was given."""
    if on_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


def describe() -> str:
    """Enough to tell two machines apart: a virtual one may give only its maker's name."""
    libraries = f"torch {torch.__version__}, transformers {transformers.__version__}"
    if on_gpu():
        return f"{torch.cuda.get_device_name()}, {libraries}"
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    generation = f" (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else ""
    return f"{facts.get('model name', platform.machine())}{generation}, {torch.get_num_threads()} threads, {libraries}"


def peak_rss_bytes(pid: int | str = "self") -> int:
    """Unlike `ru_maxrss`, this does not start from the peak of the process that started this one."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def release_memory() -> None:
    """An earlier run's model and activations must not count towards the next one's memory."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def peak_memory_bytes() -> int:
    return torch.cuda.max_memory_allocated() if on_gpu() else peak_rss_bytes()


def free_memory_bytes() -> int:
    return torch.cuda.mem_get_info()[0] if on_gpu() else psutil.virtual_memory().available


def peak_flops(device: str, dtype: str, seconds_per_size: float, matmul: Callable[..., object]) -> float:
    """The best rate of any one matmul of square matrices, of several sizes."""
    best = 0.0
    for size in (4096, 8192) if on_gpu() else (512, 1024, 2048):
        left, right = torch.randn(2, size, size, device=device, dtype=getattr(torch, dtype))
        deadline = now() + seconds_per_size
        while (started := now()) < deadline or not best:
            matmul(left, right)
            best = max(best, 2 * size**3 / (now() - started))
    return best


def new_profiler() -> torch.profiler.profile:
    return torch.profiler.profile(activities=torch.profiler.supported_activities())


def top_operators(profiler: torch.profiler.profile) -> str:
    order = "self_device_time_total" if on_gpu() else "self_cpu_time_total"
    return profiler.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=70)
