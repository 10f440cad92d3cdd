"""Finding a worker's devices, without importing torch."""

import csv
import os
import platform
import re
import subprocess

import psutil

from prefloop.errors import InvalidInput
from prefloop.spec.records import Device


def find_devices(declared: list[str], *, share: int = 0, shares: int = 1) -> list[Device]:
    """The devices of worker number `share`, out of `shares` that divide this machine's GPUs between them."""
    if not all(re.fullmatch(r"cuda:[\w-]+", name) for name in declared) and set(declared) != {"cpu"}:
        raise InvalidInput("PREFLOOP_DEVICES must list GPUs, like cuda:0,cuda:1, or CPU processes, like cpu,cpu.")
    if "cpu" in declared:
        return [_cpu()] * len(declared)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    known = _query_gpus()
    if declared:
        names = [name.removeprefix("cuda:") for name in declared]
    elif visible is not None and known:
        names = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    else:
        names = [name for name in known if name.isdigit()]
    if not names:
        return [_cpu()]
    gpus = [known.get(name) or Device(id=f"cuda:{name}", name="GPU") for name in names]
    return gpus[share::shares] or [gpus[share % len(gpus)]]


def is_gpu(device: Device) -> bool:
    return device.id != "cpu"


def _cpu() -> Device:
    name = f"{platform.machine()} CPU, {usable_cores()} cores"
    return Device(id="cpu", name=name, memory_bytes=psutil.virtual_memory().total)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _query_gpus() -> dict[str, Device]:
    """By index and by UUID. A device's id holds the UUID, since CUDA may count GPUs in another order."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.total", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    gpus = {}
    for row in csv.reader(output.splitlines(), skipinitialspace=True):
        if len(row) == 4:
            index, uuid, name, mebibytes = row
            memory = int(mebibytes) * 2**20 if mebibytes.isdigit() else None
            gpus[index] = gpus[uuid] = Device(id=f"cuda:{uuid}", name=name, memory_bytes=memory)
    return gpus
