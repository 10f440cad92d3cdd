"""Measuring the bytes of all tensors that are alive, operator by operator."""

import weakref
from unittest.mock import patch

import torch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributed.tensor import DTensor

from tests.support.operators import Watcher, tensors_in

_ASKS_FOR_THE_DEVICE = torch.ops.prim.device.default


class LiveTensors(Watcher):
    """Counts each storage from the first operator that meets it until it is freed. A kernel's own scratch is unseen."""

    def __init__(self):
        super().__init__()
        self.bytes = self.peak = 0
        self._sizes = weakref.WeakKeyDictionary()
        resize = torch.UntypedStorage.resize_

        def resized(storage, size):  # how FSDP frees and gathers weights
            resize(storage, size)
            self._count(storage)
            return storage

        self._resizing = patch.object(torch.UntypedStorage, "resize_", resized)

    def __enter__(self):
        self._resizing.start()
        self._fake_mode = active_fake_mode()
        return super().__enter__()

    def __exit__(self, *error):
        self._resizing.stop()
        return super().__exit__(*error)

    def watch(self, operator, types, args, kwargs):
        if operator is _ASKS_FOR_THE_DEVICE and isinstance(args[0], FakeTensor):  # most of a fake tensor's operators
            return FakeTensor.__torch_dispatch__(operator, types, args, kwargs)
        if DTensor in types:
            return NotImplemented  # it comes back as an operator on this rank's part
        result = operator(*args, **kwargs)
        if active_fake_mode() is self._fake_mode:  # under its own, DTensor tries an operator out on whole shapes
            self.add(tensors_in(*args, result))
        return result

    def add(self, values):
        for value in values:
            if isinstance(value, DTensor):
                value = value._local_tensor
            device = value.fake_device if isinstance(value, FakeTensor) else value.device
            if value.layout == torch.strided and device.type != "meta":
                self._count(value.untyped_storage())

    def _count(self, storage):
        if (size := self._sizes.get(storage)) is None:
            size = self._sizes[storage] = [0]
            weakref.finalize(storage, self._free, size).atexit = False
        self.bytes += storage.nbytes() - size[0]
        size[0] = storage.nbytes()
        self.peak = max(self.peak, self.bytes)

    def _free(self, size):
        self.bytes -= size[0]


def networks_of(objective):
    reference, critic = getattr(objective, "reference", None), getattr(objective, "critic", None)
    found = [objective.network, reference and reference.network, getattr(critic, "network", None)]
    return list(dict.fromkeys(each for each in found if each is not None))


def peak_of_training(objective, steps):
    """Over the job's own steps and an evaluation. The optimizer has its moments from the second step on."""
    with LiveTensors() as live:
        for network in networks_of(objective):
            live.add([*network.parameters(), *network.buffers()])
        for step in range(1, steps + 1):
            objective.optimizer.schedule(step, steps)
            objective.step(step)
        if objective.held_out:
            objective.evaluate(steps)
    return live.peak
