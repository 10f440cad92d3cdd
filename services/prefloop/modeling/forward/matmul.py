"""Which library multiplies float32 matrices on a CPU.

torch hands them to Intel's MKL, which runs at half speed on AMD's processors with AVX-512. oneDNN, which torch also
ships, does not. The precision is the same, and only the order of the sums differs.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

Matmul = Callable[..., Tensor]
"""x Wᵀ + bias for [rows, inputs] and [outputs, inputs], as `linear` computes it. The bias is optional."""

_WEIGHTS_WORTH_A_CALL = 1 << 16
_FEW_ROWS = 48
_WEIGHT_BLOCKS = 16
# Each new number of rows compiles a kernel. These two caches would keep a thousand of those, about 1 GB.
_CACHE_SIZES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


def onednn_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """It records no gradient."""
    if not x.numel():
        return linear(x, weight, bias)
    # oneDNN reads a matrix or its transpose in place. Any other view would get its slow reference kernel.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def is_plain_linear(layer: nn.Module) -> bool:
    """Not quantised, not a float32 head, and with no forward set on it by another library."""
    return type(layer) in (nn.Linear, Conv1D) and "forward" not in vars(layer)


def weight_of(layer: Any) -> Tensor:
    """[outputs, inputs]. GPT-2's layers store the transpose."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def matmul_of(layer: Any) -> Matmul:
    """What `layer` multiplies with, for code that does its work in its place."""
    if getattr(layer.forward, "func", None) is not _onednn_forward:
        return linear
    suits = layer.weight.is_cpu and layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return onednn_matmul if suits else linear


def decoding_matmul(layer: Any) -> Matmul:
    """The same without gradients, and for inputs that mostly have few rows."""
    weight, usual = weight_of(layer), matmul_of(layer)
    suits = weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous() and _mkl_on_amd()
    return _weight_first if suits and usual is linear and weight.numel() >= _WEIGHTS_WORTH_A_CALL else usual


def _weight_first(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For few rows on AMD's processors, MKL is up to twice as fast at W xᵀ as at x Wᵀ, given W in blocks to share."""
    if x.numel() > _FEW_ROWS * x.shape[-1]:
        return linear(x, weight, bias)
    outputs, inputs = weight.shape
    blocks = math.gcd(outputs, _WEIGHT_BLOCKS)
    columns = torch.bmm(weight.view(blocks, -1, inputs), x.reshape(-1, inputs).T.expand(blocks, -1, -1))
    output = columns.view(outputs, -1).T.contiguous().view(*x.shape[:-1], outputs)
    return output if bias is None else output.add_(bias)


def choose_matmul(model: nn.Module, choice: str) -> None:
    """Switch `model`'s linear layers to oneDNN, if the `cpu_products` setting asks for that on this machine."""
    if not uses_onednn(choice):
        return
    for name, size in _CACHE_SIZES.items():
        os.environ.setdefault(name, size)
    for layer in filter(is_plain_linear, model.modules()):
        weight = weight_of(layer)
        if weight.is_cpu and (choice == "onednn" or weight.numel() >= _WEIGHTS_WORTH_A_CALL):
            layer.forward = partial(_onednn_forward, layer)


def uses_onednn(choice: str) -> bool:
    available = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return available and (choice == "onednn" or (choice == "auto" and _mkl_is_slow()))


def _mkl_is_slow() -> bool:
    return _mkl_on_amd() and torch.cpu.get_capabilities().get("avx512_f", False)


def _mkl_on_amd() -> bool:
    """Decided by name and not by a timing, so that a resumed job computes as it did before."""
    return torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def _onednn_forward(layer: Any, x: Tensor) -> Tensor:
    if matmul_of(layer) is linear:
        return type(layer).forward(layer, x)
    return _Affine.apply(x, weight_of(layer), layer.bias)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        # Detached, since autograd forbids changing in place an output that is a view.
        return onednn_matmul(x, weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        rows = gradients[0].reshape(-1, weight.shape[0])
        return (
            onednn_matmul(gradients[0], weight.T) if for_x else None,
            onednn_matmul(rows.T, x.reshape(-1, weight.shape[1]).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
