"""Leaner forms of a few common layers: the same values, with fewer passes over the activations and fewer kept.

A module's structure suggests a form, and a comparison with its own forward decides. The form is then set as the
instance's `forward`, so the class, the names of the weights and the saved files stay as they were.
"""

import copy
import inspect
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.nn.functional import gelu, linear, silu
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from prefloop.modeling.forward.matmul import Matmul, decoding_matmul, is_plain_linear, matmul_of, weight_of
from prefloop.modeling.precision import is_out_of_memory

logger = logging.getLogger(__name__)

Form = Callable[[Any, Tensor], Tensor]

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_PROBE_WIDTH = 64
_FLOAT32_TOLERANCE = 2e-5
# What torch keeps in every module, and peft's `kwargs`, which holds each layer's own name.
_NOT_CONFIGURATION = {*vars(nn.Module()), "kwargs"}


def fuse_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Give each module its fused form, where that reproduces it in a model that computes in `dtype`."""
    differences: dict[str, str] = {}
    refused: Counter[tuple[str, str]] = Counter()
    for module in model.modules():
        if (form := _form_for(module)) is None:
            continue
        if not (reason := _obstacle(module)):
            if (key := _configuration(module)) not in differences:
                device = next(chain(module.parameters(), model.parameters()), torch.empty(0)).device
                differences[key] = _difference(module, form, dtype, device)
            reason = differences[key]
        if reason:
            refused[type(module).__name__, reason] += 1
        else:
            module.forward = partial(_fused_forward, form, module)
    for (name, reason), count in refused.items():
        logger.info("%s is not fused (%d in the model): %s.", name, count, reason)


def _form_for(module: Any) -> Form | None:
    if isinstance(module, lora.LoraLayer):
        return _lora
    if isinstance(module, NewGELUActivation):
        return _gelu
    if hasattr(module, "variance_epsilon") and getattr(getattr(module, "weight", None), "ndim", 0) == 1:
        return _rms_norm
    return _swiglu if all(isinstance(getattr(module, name, None), nn.Module) for name in _PROJECTIONS) else None


def _obstacle(module: Any) -> str:
    """What a comparison on one input would not show."""
    if "forward" in vars(module):  # Liger's kernel, or Accelerate's hook for a model that spans GPUs
        return "another library has replaced its forward"
    if isinstance(module, lora.LoraLayer):
        if not isinstance(module, lora.Linear) or not is_plain_linear(module.base_layer):
            return "it adapts no plain linear layer"
        return "" if _adapts(module) and not module.lora_variant else "it is not one active, plain LoRA adapter"
    return "" if len(inspect.signature(module.forward).parameters) == 1 else "it takes further arguments"


def _fused_forward(form: Form, module: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
    return form(module, *args) if len(args) == 1 and not kwargs else type(module).forward(module, *args, **kwargs)


def _configuration(module: nn.Module) -> str:
    """All that tells two modules apart but their weights' values, so that one comparison serves a stack of layers."""
    facts: list[object] = [(w.shape, w.dtype, w.device, w.requires_grad) for w in _tensors(module)]
    for part in module.modules():
        facts.append(id(type(part)))
        for name, value in vars(part).items():
            if name not in _NOT_CONFIGURATION:
                facts.append((name, value if isinstance(value, str | int | float | list | dict) else id(value)))
    return repr(facts)


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _difference(module: nn.Module, form: Form, dtype: torch.dtype, device: torch.device) -> str:
    """How `form` fails to reproduce `module`, if it does. Neither the module nor torch's random state is changed."""
    keep_rng = partial(torch.random.fork_rng, [] if device.type == "cpu" else [device], device_type=device.type)
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))

    def results(forward: Form, x: Tensor, slope: Tensor) -> list[Tensor]:
        x = x.detach().requires_grad_()
        with keep_rng():  # so that both sides draw the same dropout
            output = forward(probe, x)
        inputs = [x, *(weight for weight in probe.parameters() if weight.requires_grad)]
        return [output, *torch.autograd.grad((output * slope).sum(), inputs, materialize_grads=True)]

    def agrees(input_dtype: torch.dtype, decades: float, tolerance: float) -> bool:
        sizes = torch.logspace(-decades, decades, 9)[:, None]
        x, slope = (draw(2, 9, width) * sizes).to(device, input_dtype), draw(2, 9, width).to(device)
        for training in (False, True):
            probe.train(training)
            for ours, stock in zip(results(form, x, slope), results(type(probe).forward, x, slope), strict=True):
                error, size = (ours.float() - stock).norm(dim=-1), stock.float().norm(dim=-1)
                if ours.dtype != stock.dtype or ours.shape != stock.shape or not (error <= tolerance * size).all():
                    return False
        return True

    try:
        # No autocast: LoRA's form ignores it on purpose, and the inputs come in the types that it would give them.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False), keep_rng():
            probe, width, input_dtypes = _small_copy(module, form, dtype)
            # A new adapter's zeros and a new norm's ones would hide a wrong form.
            for tensor in _tensors(probe.to(device)):
                tensor.detach().copy_(draw(tensor.shape) / (_PROBE_WIDTH**0.5 if tensor.ndim > 1 else 1))
            tolerance = max(4 * torch.finfo(dtype).eps, _FLOAT32_TOLERANCE)
            same = all(agrees(each, 0.5, tolerance) for each in input_dtypes)
            # Only float32 has the digits to show a slight multiplier, and the range for an epsilon or a clamp.
            probe.float()
            return "" if same and agrees(torch.float32, 4, _FLOAT32_TOLERANCE) else "its outputs or gradients differ"
    except Exception as error:  # a module that only looks alike fails in ways of its own
        if is_out_of_memory(error):
            raise
        return f"the comparison raised {error!r}"


def _small_copy(module: Any, form: Form, dtype: torch.dtype) -> tuple[nn.Module, int, list[torch.dtype]]:
    """A copy with small linear layers, which is cheap for any model; its input's width; and the types of that input."""
    width, input_dtypes = _PROBE_WIDTH, [dtype]
    stand_ins: dict[int, Any] = {}
    if form is _swiglu:
        stand_ins = {id(getattr(module, name)): nn.Linear(width, width, False, dtype=dtype) for name in _PROJECTIONS}
    elif form is _lora:
        input_dtypes = [module.base_layer.weight.dtype]
        for layer in filter(is_plain_linear, module.modules()):
            small = (
                Conv1D(width, width) if isinstance(layer, Conv1D) else nn.Linear(width, width, layer.bias is not None)
            )
            trains = layer is not module.base_layer or any(weight.requires_grad for weight in layer.parameters())
            stand_ins[id(layer)] = small.to(layer.weight.dtype).requires_grad_(trains)
    elif form is _rms_norm:  # under autocast, one norm reads a matmul's output and another the float32 residual
        return copy.deepcopy(module).requires_grad_(), len(module.weight), [dtype, torch.float32]
    return copy.deepcopy(module, stand_ins), width, input_dtypes


def _apply(function: Any, *inputs: Any) -> Tensor:
    """Without gradients, autograd's wrapper is left out: it weighs on the few rows of a decoding step."""
    return function.apply(*inputs) if torch.is_grad_enabled() else function.forward(FunctionCtx(), *inputs)


def _gelu(module: nn.Module, x: Tensor) -> Tensor:
    return gelu(x, approximate="tanh")


def _adapts(layer: Any) -> bool:
    return layer.active_adapters == ["default"] and not layer.disable_adapters and not layer.merged


def _lora(layer: Any, x: Tensor) -> Tensor:
    if not _adapts(layer) or ((dropout := layer.lora_dropout["default"]).training and type(dropout) is not nn.Identity):
        return type(layer).forward(layer, x)
    base = layer.base_layer
    weight, matmul = weight_of(base), matmul_of(base)
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight * layer.scaling["default"]
    flat = x.flatten(0, -2).to(weight.dtype)
    # A layer that transformers holds in float32 (T5's, under float16) overflows in the narrower type.
    with torch.autocast(x.device.type, enabled=False):
        output = _apply(_LoraMatmul, flat, weight, base.bias, down.to(weight.dtype), up.to(weight.dtype), matmul)
    return output.unflatten(0, x.shape[:-1])


def fixed_lora(layer: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
    """A fused LoRA layer for as long as its adapter stays as it is, with that scaled and cast once.

    It is not merged into the base weights: in bfloat16 that would round the first steps' learning away.
    """
    if getattr(vars(layer).get("forward"), "args", ())[:1] != (_lora,) or not _adapts(layer):
        return None
    weight, bias, matmul = weight_of(layer.base_layer), layer.base_layer.bias, decoding_matmul(layer.base_layer)
    if weight.dtype != dtype:
        return None
    down = layer.lora_A["default"].weight.to(dtype)
    up = (layer.lora_B["default"].weight * layer.scaling["default"]).to(dtype).T

    def forward(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs:
            return type(layer).forward(layer, x, *args, **kwargs)
        flat = x.flatten(0, -2).to(dtype)
        return matmul(flat, weight, bias).addmm_(linear(flat, down), up).view(*x.shape[:-1], -1)

    return forward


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
        # MKL takes over twice as long with these small matrices in their stored order.
        low_rank_gradient, down = matmul(gradient, up.T.contiguous()), down.T.contiguous().T
        x_gradient = matmul(gradient, weight.T).addmm_(low_rank_gradient, down) if ctx.needs_input_grad[0] else None
        return x_gradient, None, None, matmul(low_rank_gradient.T, x.T), matmul(low_rank.T, gradient.T).T, None


def _rms_norm(norm: Any, x: Tensor) -> Tensor:
    return _apply(_RmsNorm, x, norm.weight, norm.variance_epsilon)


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


def _swiglu(mlp: Any, x: Tensor) -> Tensor:
    return mlp.down_proj(_apply(_SwiGlu, mlp.gate_proj(x), mlp.up_proj(x)))


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        gate, up = ctx.saved_tensors
        return torch.ops.aten.silu_backward(gradients[0] * up, gate), silu(gate).mul_(gradients[0])
