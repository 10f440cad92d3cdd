"""What can be told without torch: versions, the driver, and whether kernels can be compiled."""

import os
import platform
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from prefloop.errors import Unavailable
from prefloop.machine import ask_driver, list_gpus
from prefloop_worker.doctor.checks import Failed, Skipped
from prefloop_worker.doctor.lab import Lab

_PACKAGES = ("prefloop", "torch", "transformers", "peft", "accelerate", "triton", "bitsandbytes", "liger-kernel")


def versions() -> dict[str, str | None]:
    """None for what is absent. Only torch knows its CUDA and NCCL, so the `devices` check fills those in."""
    found: dict[str, str | None] = {"python": platform.python_version(), "system": platform.platform()}
    found |= dict.fromkeys((*_PACKAGES, "driver", "cuda", "nccl"))
    found["prefloop"] = "source"
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    with suppress(Unavailable):
        found["driver"] = next((row[0] for row in ask_driver("driver_version")), None)
    return found


def driver(lab: Lab) -> str:
    if lab.chosen and not lab.on_gpu:
        raise Skipped("PREFLOOP_DEVICES names the CPU.")
    if gpus := list_gpus():
        used = f"uses {len(lab.devices)}" if lab.on_gpu else "uses none, as CUDA_VISIBLE_DEVICES says"
        return f"nvidia-smi lists {len(gpus)} GPU(s), of which a worker {used}."
    if not lab.chosen and Path("/dev/nvidiactl").exists():
        raise Failed(
            "This machine has an NVIDIA driver but no nvidia-smi, so a worker would train on the CPU. Install it, or "
            "name the GPUs in PREFLOOP_DEVICES."
        )
    raise Skipped("There is no nvidia-smi.")


def compiler(lab: Lab) -> str:
    if not lab.on_gpu:
        raise Skipped("Jobs on a CPU compile nothing.")
    program = shutil.which(os.environ.get("CC", "")) or shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include"), "Python.h")
    wanted = {
        "Triton is not installed. It comes with torch's CUDA builds.": find_spec("triton") is not None,
        "There is no C compiler. Install gcc.": program is not None,
        "Python's headers are missing. Install your Python's -dev package.": headers.is_file(),
    }
    # The checks compile into a cache of their own, so they would not notice that the real ones are read-only.
    caches = {"TRITON_CACHE_DIR": "~/.triton/cache", "TORCHINDUCTOR_CACHE_DIR": tempfile.gettempdir()}
    for variable, default in caches.items():
        cache = Path(os.environ.get(variable) or default).expanduser().absolute()
        existing = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))  # noqa: PTH110
        wanted[f"{cache} cannot be written. Set {variable}."] = existing.is_dir() and os.access(existing, os.W_OK)
    if faults := [fault for fault, met in wanted.items() if not met]:
        raise Failed(f"FlexAttention cannot be compiled. {' '.join(faults)}")
    return f"Triton, {program}, Python's headers and writable caches are there."
