"""Whether an attention kernel gives the textbook's outputs and gradients, on the device and at a model's own shapes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.attention import LayerOptions, PackedRow
from prefloop.modeling.forward.packing import Packing, pack

_FLOAT32_TOLERANCE = 1e-3  # leaves room for TF32


class Call(NamedTuple):
    """All that a layer's use of attention depends on, but the values and the row."""

    shapes: tuple[torch.Size, ...]
    """[heads, size] of the queries, keys and values."""
    dtype: torch.dtype
    device: torch.device
    options: LayerOptions


class TextbookRow:
    """softmax(Q Kᵀ) V in float32, over all tokens × tokens. It notes the calls that it gets."""

    def __init__(self, packing: Packing) -> None:
        self.calls: list[Call] = []
        # How far before a query a key stands in its text. Negative for a later key, or one of another text.
        self._distances = np.full((len(packing.ids),) * 2, -1)
        for path in packing.paths:
            self._distances[np.ix_(path, path)] = np.subtract.outer(*2 * [np.arange(len(path))])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        call = Call((query.shape[1:], key.shape[1:], value.shape[1:]), value.dtype, value.device, options)
        if call not in self.calls:
            self.calls.append(call)
        key, value = (each.float().repeat_interleave(query.shape[1] // each.shape[1], dim=1) for each in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query.float(), key) * (options.scale or query.shape[2] ** -0.5)
        if options.softcap:
            scores = torch.tanh(scores / options.softcap) * options.softcap
        hidden = torch.from_numpy((self._distances < 0) | (self._distances >= (options.window or np.inf)))
        weights = scores.masked_fill(hidden.to(call.device), -torch.inf).softmax(-1)
        return torch.einsum("hqk,khd->qhd", weights, value).to(call.dtype)


def kernel_difference(kernel: Callable[[Packing], PackedRow], calls: Iterable[Call], *, gradients: bool) -> str:
    """What `kernel` gets wrong on random inputs, if anything. No weight and no other rank takes part."""
    for call in calls:
        # A GPU's kernels work in blocks, of which the row must hold whole, partly seen and unseen ones.
        unit = 2 if call.device.type == "cpu" else 50
        packing = _forest(unit)
        call = call._replace(options=call.options._replace(window=call.options.window and 6 * unit))
        ours, textbook = (_results(row(packing), call, len(packing.ids), gradients) for row in (kernel, TextbookRow))
        tolerance = max(8 * torch.finfo(call.dtype).eps, _FLOAT32_TOLERANCE)
        for name, expected in textbook.items():
            # By token, so that a few wrong ones show. The floor is for a gradient that is 0 but for rounding.
            errors, sizes = (each.flatten(1).norm(dim=1) for each in (ours[name] - expected, expected))
            if not (errors <= tolerance * sizes.clamp(min=sizes.median())).all():
                return f"its {name} differ from plain attention's"
    return ""


def _forest(unit: int) -> Packing:
    """Replies to a long prompt, a later turn, and replies to a short prompt."""
    texts = ["ppppppppa", "ppppppppbb", "ppppppppbbc", "ppppppppd", "qeee", "qff"]
    return pack([tuple(np.repeat(list(text.encode()), unit).tolist()) for text in texts])


def _results(row: PackedRow, call: Call, tokens: int, gradients: bool) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def draw(shape: Iterable[int]) -> Tensor:
        return torch.randn(tokens, *shape, generator=generator).to(call.device, call.dtype)

    query, key, value = (draw(shape) for shape in call.shapes)
    # Scores of deviation 2 whatever the model's scale, so that attention is neither flat nor all on one key.
    query *= 2 * query.shape[2] ** -0.5 / (call.options.scale or query.shape[2] ** -0.5)
    with torch.no_grad():
        results = {"outputs": row.attend(query, key, value, call.options)}
    if gradients:
        inputs = [each.requires_grad_() for each in (query, key, value)]
        with torch.enable_grad():
            output = row.attend(query, key, value, call.options)
            slopes = torch.autograd.grad(output, inputs, draw(output.shape[1:]))
        results["outputs in training"] = output.detach()
        results |= dict(zip(("query gradients", "key gradients", "value gradients"), slopes, strict=True))
    return {name: each.float() for name, each in results.items()}
