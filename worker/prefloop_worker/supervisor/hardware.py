"""Finding a worker's devices, without importing torch."""

import logging
import os
import platform
import re

from prefloop.errors import InvalidInput, Unavailable
from prefloop.machine import host_memory_bytes, list_gpus, visible_names
from prefloop.spec.records import Device

logger = logging.getLogger(__name__)


def find_devices(declared: list[str], *, share: int = 0, shares: int = 1) -> list[Device]:
    """The devices of worker number `share`, out of `shares` that divide this machine's GPUs between them."""
    if not all(re.fullmatch(r"cuda:[\w-]+", name) for name in declared) and set(declared) != {"cpu"}:
        raise InvalidInput("PREFLOOP_DEVICES must list GPUs, like cuda:0,cuda:1, or CPU processes, like cpu,cpu.")
    if "cpu" in declared:
        return [_cpu()] * len(declared)
    visible, known = visible_names(), _known_gpus()
    if declared:
        names = _as_torch_counts([name.removeprefix("cuda:") for name in declared], visible or [])
    elif visible is not None and known:
        names = visible
    else:
        names = [name for name in known if name.isdigit()]
    if not names:
        return [_cpu()]
    gpus = [known.get(name) or Device(id=f"cuda:{name}", name="GPU") for name in names]
    return gpus[share::shares] or [gpus[share % len(gpus)]]


def is_gpu(device: Device) -> bool:
    return device.id != "cpu"


def gpu_names(devices: list[Device]) -> list[str]:
    """As CUDA_VISIBLE_DEVICES takes them."""
    return [device.id.removeprefix("cuda:") for device in devices if is_gpu(device)]


def _cpu() -> Device:
    name = f"{platform.machine()} CPU, {usable_cores()} cores"
    return Device(id="cpu", name=name, memory_bytes=host_memory_bytes())


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _as_torch_counts(names: list[str], visible: list[str]) -> list[str]:
    """`cuda:1` is the second visible GPU, as on the reward server. Numbers beyond those can only be nvidia-smi's."""
    if any(name.isdigit() and int(name) >= len(visible) for name in names):
        return names
    return [visible[int(name)] if name.isdigit() else name for name in names]


def _known_gpus() -> dict[str, Device]:
    """By number and by UUID. A device's id holds the UUID, which means the same card to every program."""
    try:
        gpus = list_gpus()
    except Unavailable as error:
        logger.warning("This worker finds no GPU: %s", error.message)
        return {}
    return {
        name: Device(id=f"cuda:{gpu.uuid}", name=gpu.name, memory_bytes=gpu.memory_bytes)
        for gpu in gpus
        for name in (gpu.number, gpu.uuid)
    }
