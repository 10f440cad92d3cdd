"""Leaner forms of a few common layers: the same values, with fewer passes over the activations and fewer kept.

Each is swapped in by changing a module's class, so the names of the weights and the saved files stay as they were.
"""

from functools import cache
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn.functional import gelu, silu
from transformers.activations import NewGELUActivation, SiLUActivation
from transformers.pytorch_utils import Conv1D

from prefloop.modeling.matmuls import Matmul, matmul_of


def fuse_layers(model: nn.Module) -> None:
    for module in model.modules():
        if "forward" in vars(module):  # Liger's kernel, or Accelerate's hook for a model that spans GPUs
            continue
        kind: type = type(module)
        if kind is NewGELUActivation:
            module.__class__ = _TanhGelu
        elif kind is lora.Linear and _is_simple_lora(module):
            module.__class__ = _LoraLinear
        elif _same_forward(module, "LlamaRMSNorm"):
            module.__class__ = _with_forward(kind, _rms_norm_forward)
        elif _same_forward(module, "LlamaMLP") and isinstance(module.act_fn, nn.SiLU | SiLUActivation):
            module.__class__ = _with_forward(kind, _gated_forward)


def _same_forward(module: nn.Module, llama_class: str) -> bool:
    """Many model families hold a copy of Llama's layer under their own name. Only identical code counts."""
    from transformers.models.llama import modeling_llama

    own = getattr(type(module).forward, "__code__", None)
    llama = getattr(modeling_llama, llama_class).forward.__code__
    return own is not None and all(
        getattr(own, part) == getattr(llama, part) for part in ("co_code", "co_names", "co_consts")
    )


@cache
def _with_forward(original: type, forward: Any) -> type:
    return type(original.__name__, (original,), {"forward": forward})


class _TanhGelu(NewGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, approximate="tanh")


def _is_simple_lora(layer: Any) -> bool:
    if type(layer.base_layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer.base_layer):
        return False
    return list(layer.lora_A) == ["default"] and not layer.lora_variant and not layer.lora_bias["default"]


class _LoraLinear(lora.Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        dropout = self.lora_dropout["default"]
        if self._disable_adapters or self.merged or (dropout.training and type(dropout) is nn.Dropout):
            return super().forward(x, *args, **kwargs)
        base = self.base_layer
        weight, matmul = base.weight.T if isinstance(base, Conv1D) else base.weight, matmul_of(base)
        down, up = self.lora_A["default"].weight, self.lora_B["default"].weight * self.scaling["default"]
        flat = x.flatten(0, -2).to(weight.dtype)
        # A layer that transformers holds in float32 (T5's, under float16) overflows in the narrower type.
        with torch.autocast(x.device.type, enabled=False):
            output = _LoraMatmul.apply(flat, weight, base.bias, down.to(weight.dtype), up.to(weight.dtype), matmul)
        return output.unflatten(0, x.shape[:-1])


class _LoraMatmul(torch.autograd.Function):
    """x Wᵀ + bias + (x Aᵀ) Bᵀ for a frozen W, with the adapter's part added in place, forward and backward."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, matmul: Matmul
    ) -> Tensor:
        low_rank, ctx.matmul = matmul(x, down), matmul
        ctx.save_for_backward(x, weight, down, up, low_rank)
        return matmul(x, weight, bias).addmm_(low_rank, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low_rank = ctx.saved_tensors
        gradient, matmul = gradients[0], ctx.matmul
        low_rank_gradient = matmul(gradient, up.T)
        x_gradient = matmul(gradient, weight.T).addmm_(low_rank_gradient, down) if ctx.needs_input_grad[0] else None
        return x_gradient, None, None, matmul(low_rank_gradient.T, x.T), matmul(low_rank.T, gradient.T).T, None


def _rms_norm_forward(norm: Any, hidden_states: Tensor) -> Tensor:
    return _RmsNorm.apply(hidden_states, norm.weight, norm.variance_epsilon)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32).square_()
        scale = squares.div_(x.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        normed = (x * scale).to(x.dtype)
        return normed.mul_(weight) if weight.dtype == x.dtype else normed * weight

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale = ctx.saved_tensors
        gradient = gradients[0].float()
        weighted = gradient * weight
        along_x = (weighted * x).mean(-1, keepdim=True).mul_(scale.square())
        weight_gradient = (gradient * x).mul_(scale).flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        return weighted.addcmul_(x, along_x, value=-1).mul_(scale), weight_gradient, None


def _gated_forward(mlp: Any, x: Tensor) -> Tensor:
    return mlp.down_proj(_SwiGlu.apply(mlp.gate_proj(x), mlp.up_proj(x)))


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        gate, up = ctx.saved_tensors
        return torch.ops.aten.silu_backward(gradients[0] * up, gate), silu(gate).mul_(gradients[0])
