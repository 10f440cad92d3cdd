"""Watching every operator that torch runs, at little cost for each: a short job runs a hundred thousand."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_NESTED = (list, tuple)


def tensors_in(*values):
    """An operator's arguments and results nest only in lists and tuples, and `tree_leaves` takes far longer."""
    found = []
    for value in values:
        if isinstance(value, _NESTED):
            found += tensors_in(*value)
        elif isinstance(value, Tensor):
            found.append(value)
    return found


class Watcher(TorchDispatchMode):
    """A subclass has `watch(operator, types, args, kwargs)`, which runs the operator."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled under it, and the guard against that costs more than a small operator

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self.watch(operator, types, args, kwargs or {})
