"""A policy while it samples: its weights stand still, so whatever follows from them is computed once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners.trainable_tokens import TrainableTokensLayer
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from prefloop.modeling.forward.fused import fixed_lora
from prefloop.modeling.forward.matmul import decoding_matmul, is_plain_linear, weight_of
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.precision import upload


class StillWeights:
    """Valid until a weight changes, or the adapter is switched. A CUDA graph relies on its copies staying in place."""

    def __init__(self, policy: Policy) -> None:
        self._changes: list[tuple[nn.Module, str, object]] = []
        dtype = policy.dtype
        with torch.no_grad():
            for module in policy.modules():
                # Layers that checkpoint their activations are in training mode, in which they throw a cache away.
                if module.training:
                    self._changes.append((module, "training", False))
                if forward := fixed_lora(module, dtype) or _fixed_linear(module, dtype) or _fixed_tokens(module):
                    self._changes.append((module, "forward", forward))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before = [(vars(module), name, vars(module).get(name)) for module, name, _ in self._changes]
        for module, name, value in self._changes:
            vars(module)[name] = value
        try:
            with torch.no_grad():
                yield
        finally:
            for attributes, name, value in before:
                if value is None:
                    del attributes[name]
                else:
                    attributes[name] = value


def _fixed_linear(layer: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
    if is_plain_linear(layer) and layer.weight.dtype == dtype:
        return partial(decoding_matmul(layer), weight=weight_of(layer), bias=layer.bias)
    if type(layer) not in (nn.Linear, Conv1D) or layer.weight.dtype == dtype or not layer.weight.requires_grad:
        return None
    # Trained weights are float32, and autocast would convert them anew for each token.
    own, weight = layer.forward, weight_of(layer).to(dtype)
    bias = None if layer.bias is None else layer.bias.to(dtype)
    return lambda x: linear(x, weight, bias) if torch.is_autocast_enabled(x.device.type) else own(x)


def _fixed_tokens(layer: Any) -> Callable[[Tensor], Tensor] | None:
    """An embedding or a head with some trained rows. For each call, peft would wait and copy the whole matrix."""
    if not isinstance(layer, TrainableTokensLayer) or layer.disable_adapters or layer.merged:
        return None
    base, (name,) = layer.base_layer, layer.active_adapters
    ids = upload(layer.token_indices[name], base.weight.device)
    rows = layer.trainable_tokens_delta[name].to(base.weight)
    if isinstance(base, nn.Linear):
        bias = None if base.bias is None else base.bias[ids]
        return lambda x: base(x).index_copy_(-1, ids, linear(x, rows, bias))
    if (scale := layer._get_embed_scale()) is not None:
        rows = rows * scale.to(rows.dtype)

    def embed(tokens: Tensor) -> Tensor:
        trained, row = (tokens[..., None] == ids).max(-1)
        return torch.where(trained[..., None], rows[row], base(tokens))

    return embed
