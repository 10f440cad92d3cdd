"""Attention over a packed row: each token sees its own text up to itself, and nothing else.

It is registered with transformers' `AttentionInterface`, so it runs inside unchanged model code. `flex.py`,
`tiles.py` and `sdpa.py` compute it.
"""

import inspect
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

PACKED_IMPLEMENTATIONS = {"sdpa": "prefloop_packed", "eager": "prefloop_packed_capped"}
"""By the implementation that a model loads with. Soft-capped attention has no SDPA form."""


class LayerOptions(NamedTuple):
    window: int | None = None
    scale: float | None = None
    softcap: float | None = None


class PackedRow(Protocol):
    """A packing, and whatever its layers can share of the preparations for attending over it."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        """From [tokens, heads, size], all of one type, to the same. Keys and values may have fewer heads."""


def sliding_window(config: Any, layer: int | None) -> int | None:
    """Read from the config, since no short probe could reveal a window of thousands of tokens."""
    layer_types = getattr(config, "layer_types", None)
    if layer_types and layer is not None and layer_types[layer] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None) or None


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_row: PackedRow | None = None,
    packed_reads: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Without a `packed_row` this is the model's usual attention, so that it can also sample with a KV cache."""
    if packed_row is None:
        capped = kwargs.get("softcap") is not None
        usual = vars(inspect.getmodule(module))["eager_attention_forward"] if capped else sdpa_attention_forward
        return usual(module, query, key, value, attention_mask, **kwargs)
    window = sliding_window(getattr(module, "config", None), getattr(module, "layer_idx", None))
    query, key, value = (states.squeeze(0).transpose(0, 1).to(value.dtype) for states in (query, key, value))
    with torch.autocast(query.device.type, enabled=False):
        options = LayerOptions(window, kwargs.get("scaling"), kwargs.get("softcap"))
        return packed_row.attend(query, key, value, options)[None], None


for _usual, _mask in (("sdpa", sdpa_mask), ("eager", eager_mask)):
    AttentionInterface.register(PACKED_IMPLEMENTATIONS[_usual], packed_attention)
    AttentionMaskInterface.register(PACKED_IMPLEMENTATIONS[_usual], _mask)
