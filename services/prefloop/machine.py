"""The machine's memory, and its GPUs in the driver's order, by which all services count them. It imports no torch."""

import csv
import os
import subprocess
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from prefloop.errors import Unavailable

# torch reads the first in place of the second where both are set.
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class Gpu(NamedTuple):
    number: str
    uuid: str
    name: str
    memory_bytes: int | None


def host_memory_bytes() -> int:
    """The machine's, or this container's limit if that is lower."""
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.is_file()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in stated if limit.isdigit())])


def ask_driver(*fields: str) -> list[list[str]]:
    """nvidia-smi's `fields` for each GPU. Empty on a machine without it; Unavailable where it fails."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"nvidia-smi gave no answer ({error}). Check the NVIDIA driver.") from error
    if done.returncode:
        words = " ".join((done.stdout + done.stderr).split())[:300]
        raise Unavailable(f"nvidia-smi failed ({words}). Check the NVIDIA driver.")
    return [row for row in csv.reader(done.stdout.splitlines(), skipinitialspace=True) if len(row) == len(fields)]


def list_gpus() -> list[Gpu]:
    return [
        Gpu(number, uuid, name, int(mebibytes) * 2**20 if mebibytes.isdigit() else None)
        for number, uuid, name, mebibytes in ask_driver("index", "uuid", "name", "memory.total")
    ]


def visible_names() -> list[str] | None:
    """The numbers or UUIDs in CUDA_VISIBLE_DEVICES, which CUDA reads up to a -1. None where it is not set."""
    if (text := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return list(takewhile(lambda name: name not in ("", "-1"), map(str.strip, text.split(","))))


def cuda_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment` for a process that may use a GPU, before it imports torch."""
    variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # nvidia-smi's order; by itself CUDA counts the fastest first
    if not any(name in environment for name in _ALLOCATOR_VARIABLES):
        # Batches come in ever new sizes, which leave unusable gaps in segments of a fixed size.
        variables[_ALLOCATOR_VARIABLES[0]] = "expandable_segments:True"
    return variables


def cpu_training_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to `environment` for a process that trains on a CPU. glibc reads it as the process starts."""
    options = {
        # Keep what a micro-batch frees, since the next one would fault it all in again, page by page.
        "trim_threshold": 1 << 62,
        "mmap_threshold": 32 << 20,  # the most that it allows
        "hugetlb": 1,  # ask for transparent huge pages
    }
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in options.items())
    return {"GLIBC_TUNABLES": environment.get("GLIBC_TUNABLES", tunables)}
