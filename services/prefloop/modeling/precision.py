"""Devices, their memory and their number formats."""

from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor, nn

from prefloop.spec.model import Dtype


def default_device() -> torch.device:
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A list, an array or a CPU tensor on `device`. Only a copy from pinned memory does not wait for the GPU's work."""
    tensor = torch.as_tensor(values, dtype=dtype).contiguous()
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def choose_dtype(requested: Dtype, device: torch.device) -> torch.dtype:
    """The precision to compute in. A GPU without bfloat16 gets float16 in its place."""
    if requested == "auto" and device.type == "cpu":
        return torch.float32
    if requested in ("auto", "bfloat16"):
        lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.float16 if lacks_bfloat16 else torch.bfloat16
    return torch.float32 if requested == "float32" else torch.float16


def dtype_name(dtype: torch.dtype) -> Dtype:
    return cast(Dtype, str(dtype).removeprefix("torch."))


def states_agree(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether every position's vector is close, relative to its size."""
    if actual.shape != expected.shape:
        return False
    error = (actual.float() - expected.float()).norm(dim=-1)
    return bool((error <= (1e-3 if dtype == torch.float32 else 0.08) * expected.float().norm(dim=-1) + 1e-6).all())


class Float32Linear(nn.Linear):
    """A head that stays in float32 under autocast: bfloat16 cannot tell a score of 20.01 from 20.05."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.device, torch.float32))


def keep_in_float32(module: nn.Module) -> None:
    module.float()
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Float32Linear
            if "_old_forward" in vars(layer):  # on several GPUs, Accelerate's hook holds on to the method it found
                vars(layer)["_old_forward"] = MethodType(Float32Linear.forward, layer)


def is_out_of_memory(error: BaseException) -> bool:
    """True on any device: the CPU allocator raises a bare RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("can't allocate memory", "out of memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
