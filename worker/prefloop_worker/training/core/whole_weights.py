"""Sharded weights on the main rank, whole and one at a time, without a shared disk or a GPU's memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from prefloop.modeling.loading.saving import StoredWeights
from prefloop_worker.training.core.devices import Devices, is_sharded, local


@contextmanager
def weights_on_main(weights: Mapping[str, Tensor], devices: Devices, group: Any) -> Iterator[StoredWeights]:
    """All ranks enter. The others first send their rows of each weight that the main one reads within its block."""

    def read(name: str) -> Tensor:
        own = local(weights[name].detach()).cpu()
        if not is_sharded(weights[name]):
            return own
        whole = torch.empty(weights[name].shape, dtype=own.dtype)
        devices.gather(name, group)
        first, *others = whole.chunk(devices.count)  # as FSDP cuts it: the last ranks may have no rows
        first.copy_(own)
        for rank, rows in enumerate(others, 1):
            dist.recv(rows, rank, group)
        return whole

    while not devices.is_main and (name := devices.gather("", group)[0]):
        if len(rows := local(weights[name].detach())):
            dist.send(rows.cpu().contiguous(), 0, group)
    names = {id(tensor): name for name, tensor in weights.items()}
    try:
        yield StoredWeights({name: names[id(tensor)] for name, tensor in weights.items()}, read)
    finally:
        if devices.is_main:
            devices.gather("", group)
