"""A `cuda:0` on a CPU: real values, CUDA's rules for mixing devices, and a record of each time the host would wait.

    with PretendGpu() as gpu:
        train(settings, spec)      # raises WrongDevice where CUDA would raise
    gpu.waits                      # by source line

A tensor is on the GPU if its storage is marked so. Streams, NCCL, FSDP, CUDA's kernels and its autocast lists are not
modelled, and only the thread that entered is watched. A CUDA graph replays the captured operators on the same memory.
"""

import inspect
import re
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import bitsandbytes  # noqa: F401  (it looks for CUDA's libraries if it is first imported while a GPU seems present)
import torch
import torch.utils.checkpoint
import transformers.modeling_utils
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

import prefloop_worker.training.run  # noqa: F401  (likewise)
from prefloop.modeling.forward import flex
from tests.support.attention import kernel_by_block_lists
from tests.support.operators import Watcher, tensors_in

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MEMORY_BYTES = 80 * 2**30

_Base = torch._C.TensorBase
_READ_BY_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "is_nonzero", "allclose"}
_HARNESS = re.compile(r"/torch/|/support/(pretend_gpu|operators)\.py")
_DECIDED_EARLY = {"backward", "grad", "numpy", "__array__", "tolist", "new_tensor"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class WrongDevice(BaseException):
    """No Exception, which the checks at load would catch and answer with a slower path."""


def _place(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "place", "host")


def _on_gpu(tensor):
    return _place(tensor) == "gpu"


def _names_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class PretendGpu(ExitStack):
    def __init__(self, kernel=kernel_by_block_lists):
        """`kernel` stands in for compiled FlexAttention."""
        super().__init__()
        self.waits, self.operators = Counter(), Counter()
        self.asked_place = self.capturing = None
        self.sync_debug_mode, self.graphs = "default", Counter()
        self._kernel, self.workspace = kernel, None

    def drop_workspace(self):
        self.workspace = None

    def wait(self):
        if self.capturing:
            raise WrongDevice("The host cannot wait while a graph is captured.")
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
        file, line = next(place for place in places if not _HARNESS.search(place[0]))
        self.waits[f"{Path(file).name}:{line}"] += 1

    @contextmanager
    def placing(self, place):
        """New tensors go to `place`, wherever those that they are made from are."""
        before, self.asked_place = self.asked_place, place
        try:
            yield
        finally:
            self.asked_place = before

    def copy(self, tensor, place, dtype=None):
        with self.placing(place), torch._C.DisableTorchFunction():
            return _Base.to(tensor, CPU, dtype, copy=True)

    def note_transfer(self, source, target, non_blocking):
        """The host goes on at once only if it was asked to, and its own side is pinned."""
        if (source == "gpu") != (target == "gpu") and not (non_blocking and "pinned" in (source, target)):
            self.wait()

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype, *args[1:])
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return _Base.to(tensor, device, dtype)
        if device is None or _names_gpu(device) == _on_gpu(tensor):
            return _Base.to(tensor, dtype=dtype, copy=copy)
        place = "gpu" if _names_gpu(device) else "pinned" if non_blocking else "host"
        self.note_transfer(_place(tensor), place, non_blocking)
        return self.copy(tensor, place, dtype)

    def _stand_ins(self):
        start_autocast, autocast_is_on = torch.autocast.__init__, torch.is_autocast_enabled
        card = SimpleNamespace(name="Pretend GPU", total_memory=MEMORY_BYTES, major=9, minor=0)
        card.memory_clock_rate, card.memory_bus_width = 2_619_000, 5120
        stream = SimpleNamespace(wait_stream=lambda _: None)
        return {
            Tensor: {
                "to": lambda tensor, *args, **kwargs: self._to(tensor, *args, **kwargs),
                "cpu": lambda tensor: tensor.to(CPU),
                "pin_memory": lambda tensor: self._pin(tensor),
                "device": property(lambda tensor: GPU if _on_gpu(tensor) else _Base.device.__get__(tensor)),
                "is_cuda": property(_on_gpu),
                "is_cpu": property(lambda tensor: tensor.device == CPU),
            },
            torch: {"is_autocast_enabled": lambda *_: autocast_is_on("cpu")},
            torch.autocast: {"__init__": lambda own, device_type, *a, **k: start_autocast(own, "cpu", *a, **k)},
            torch.cuda: {
                "is_available": lambda: True,
                "is_bf16_supported": lambda **_: True,
                "is_current_stream_capturing": lambda: bool(self.capturing),
                "CUDAGraph": lambda: PretendGraph(self),
                "Stream": lambda *_: stream,
                "current_stream": lambda *_: stream,
                "stream": lambda _: nullcontext(),
                "set_sync_debug_mode": lambda mode: setattr(self, "sync_debug_mode", mode),
                "empty_cache": lambda: self.graphs.update(["emptied"]),
                "device_count": lambda: 1,
                "current_device": lambda: 0,
                "set_device": lambda *_: None,
                "get_device_capability": lambda *_: (card.major, card.minor),
                "get_device_properties": lambda *_: card,
                "mem_get_info": lambda *_: (MEMORY_BYTES, MEMORY_BYTES),
                "max_memory_allocated": lambda *_: 0,
                "reset_peak_memory_stats": lambda *_: None,
                "get_rng_state": lambda *_: torch.get_rng_state(),
                "set_rng_state": lambda state, *_: torch.set_rng_state(state),
                "synchronize": lambda *_: self.wait(),
            },
            torch.utils.checkpoint: {"_infer_device_type": lambda *_: "cpu"},
            transformers.modeling_utils: {"caching_allocator_warmup": lambda *_, **__: None},
            flex: {"compiled_kernel": lambda: self._kernel},
        }

    def _pin(self, tensor):
        if _on_gpu(tensor):
            raise WrongDevice("A tensor on the GPU cannot be pinned.")
        return self.copy(tensor, "pinned")

    def __enter__(self):
        for owner, values in self._stand_ins().items():
            self.enter_context(patch.multiple(owner, **values))
        self.enter_context(patch.object(torch._C, "_cuda_clearCublasWorkspaces", self.drop_workspace, create=True))
        self.enter_context(patch.dict("os.environ", HF_DEACTIVATE_ASYNC_LOAD="1"))
        self.enter_context(_Functions(self))
        self.enter_context(_Operators(self))
        return self


class PretendGraph:
    """No Python runs in a replay, so whatever the host decided during the capture stays as it was then."""

    def __init__(self, gpu):
        self._gpu, self.calls = gpu, []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._gpu.capturing = self

    def capture_end(self):
        self._gpu.capturing = None
        self._gpu.graphs["captured"] += 1

    def pool(self):
        return (0, 1)

    def note(self, operator, args, kwargs, result):
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))))

    def replay(self):
        self._gpu.graphs["replayed"] += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for operator, args, kwargs, result in self.calls:
                for old, new in zip(tensors_in(result), tensors_in(_compute(operator, args, kwargs)), strict=True):
                    old.copy_(new)


def _compute(operator, args, kwargs):
    if operator is torch.ops.aten.bmm.dtype:  # which only CUDA has
        return torch.bmm(args[0].to(args[2]), args[1].to(args[2]))
    return operator(*args, **kwargs or {})


class _Functions(TorchFunctionMode):
    """What torch decides before it calls an operator: where new tensors go, and what Python may read."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name not in _DECIDED_EARLY and "device" not in kwargs:
            return function(*args, **kwargs)
        if function in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            with self:  # layers may be computed again
                return redispatch_function(function, types, args, kwargs)
        if name in ("numpy", "__array__") and _on_gpu(args[0]):
            raise WrongDevice("A tensor on the GPU is no array.")
        if name == "tolist" and _on_gpu(args[0]):
            self.gpu.wait()
        device = None if name in ("_parse_to", "device", "to") else kwargs.get("device")
        if name in ("tensor", "as_tensor") and device is not None and _names_gpu(device):
            return function(*args, **kwargs | {"device": None}).to(GPU)
        if name == "new_tensor" and _on_gpu(args[0]):
            return function(*args, **kwargs).to(GPU)
        if device is None:
            return function(*args, **kwargs)
        with self.gpu.placing("gpu" if _names_gpu(device) else "host"):
            return function(*args, **kwargs | {"device": CPU if _names_gpu(device) else device})


class _Operators(Watcher):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def watch(self, operator, types, args, kwargs):
        name, inputs = operator.overloadpacket.__name__, tensors_in(*args, *kwargs.values())
        uses_gpu = any(map(_on_gpu, inputs))
        if uses_gpu and name in ("mm", "addmm", "bmm"):
            self.gpu.workspace = self.gpu.workspace or self.gpu.capturing or "outside"
            if self.gpu.capturing and self.gpu.workspace is not self.gpu.capturing:
                raise WrongDevice("This graph would keep the address of a cuBLAS workspace that is not its own.")
        if uses_gpu:
            self._check(operator, name, args, inputs)
        result = _compute(operator, args, kwargs)
        place = self.gpu.asked_place or ("gpu" if uses_gpu else "host")
        self.gpu.operators[name] += place == "gpu"
        if self.gpu.capturing and place == "gpu":
            self.gpu.capturing.note(operator, args, kwargs, result)
        if not operator.is_view and not name.endswith("_"):
            for tensor in tensors_in(result):
                tensor.untyped_storage().place = place
        return result

    def _check(self, operator, name, args, inputs):
        on_host = [tensor for tensor in inputs if not _on_gpu(tensor) and tensor.ndim and tensor.numel()]
        if name == "copy_":
            return self.gpu.note_transfer(_place(args[1]), _place(args[0]), non_blocking=any(args[2:]))
        if name in _INDEXING and _on_gpu(args[0]):
            indices = tensors_in(args[1])
            if any(index.dtype == torch.bool or not _on_gpu(index) for index in indices):
                self.gpu.wait()
            on_host = [tensor for tensor in on_host if all(tensor is not index for index in indices)]
        if name != "set_" and (on_host or (name.endswith("_") and not _on_gpu(inputs[0]))):
            raise WrongDevice(f"{operator} got tensors on the GPU and on the CPU.")
        if name in _READ_BY_THE_HOST or operator is torch.ops.aten.repeat_interleave.Tensor:
            self.gpu.wait()
        return None
