"""Whether torch can compute on each device, and pass tensors between them."""

import json

import torch
import torch.distributed as dist

from prefloop_worker.doctor.checks import Failed
from prefloop_worker.doctor.lab import Lab
from prefloop_worker.training.core.devices import Devices

_ELEMENTS = 1 << 22


def compute(lab: Lab) -> str:
    nccl = ".".join(map(str, torch.cuda.nccl.version())) if torch.version.cuda and dist.is_nccl_available() else None
    (lab.folder / "versions.json").write_text(json.dumps({"cuda": torch.version.cuda, "nccl": nccl}))
    if not lab.on_gpu:
        _multiply(torch.device("cpu"))
        return f"torch computes on the CPU, with {torch.get_num_threads()} thread(s)."
    if (usable := torch.cuda.device_count() if torch.cuda.is_available() else 0) < len(lab.devices):
        raise Failed(
            f"A worker would take {len(lab.devices)} GPU(s), and torch {torch.__version__} can use {usable}. {_cause()}"
        )
    seen = []
    for index in range(len(lab.devices)):
        _multiply(torch.device("cuda", index))
        free, total = (size / 2**30 for size in torch.cuda.mem_get_info(index))
        capability = ".".join(map(str, torch.cuda.get_device_capability(index)))
        seen.append(
            f"{torch.cuda.get_device_name(index)} (capability {capability}, {free:.0f} of {total:.0f} GiB free)"
        )
    return f"torch computes on {', '.join(seen)}."


def _cause() -> str:
    if not torch.version.cuda:
        return "Install a CUDA build of torch."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"It needs a driver for CUDA {torch.version.cuda}, and says: {' '.join(str(error).split())[:300]}"
    return "Check PREFLOOP_DEVICES and CUDA_VISIBLE_DEVICES."


def _multiply(device: torch.device) -> None:
    left, right = torch.randint(-8, 8, (2, 256, 256), generator=torch.Generator().manual_seed(0))
    if not (left.float().to(device) @ right.float().to(device)).cpu().equal((left @ right).float()):
        raise Failed(f"A matmul of small whole numbers gave a wrong result on {device}.")


def collectives(lab: Lab) -> str:
    devices = Devices()
    backend = "nccl" if lab.on_gpu else "gloo"
    if devices.count != len(lab.devices) or backend not in dist.get_backend():
        raise Failed(f"{devices.count} rank(s) joined, where {len(lab.devices)} should have over {backend}.")
    total = devices.sum(torch.full((_ELEMENTS,), devices.rank + 1.0, device=devices.device))
    if not (total == sum(range(devices.count + 1))).all() or devices.gather(devices.rank) != [*range(devices.count)]:
        raise Failed(f"What passed between the ranks over {backend} arrived changed.")
    return f"{devices.count} ranks sum and gather over {backend}."
