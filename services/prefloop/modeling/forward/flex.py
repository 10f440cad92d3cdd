"""A packed row through FlexAttention: one kernel for the whole row, which copies no key.

The row is a trie in preorder, so the tokens that see key k are those from k to the end of its subtree. With a sliding
window, query q also sees nothing before some ancestor. Together: `first[q] <= k <= q < end[k]`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.packing import Packing
from prefloop.modeling.limits import padded_length
from prefloop.modeling.precision import upload

_BLOCK = 128
# Each length is compiled with and without gradients, for each shape of heads. torch would stop at eight.
_MOST_COMPILATIONS = 1024


@cache
def compiled_kernel() -> Callable[..., Tensor]:
    """With `fullgraph`, a failure to compile raises. Uncompiled, FlexAttention would hold tokens × tokens scores."""
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), _MOST_COMPILATIONS)
    # A new patch for each call, since the reward server has a thread for each GPU.
    return lambda *states, **options: torch._dynamo.config.patch(limits)(compiled)(*states, **options)


class FlexRow:
    """Only attention sees the padding, whose blocks it all but skips. The other layers compute the row as it is."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._masks: dict[tuple[int | None, torch.device], BlockMask] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        tokens, place = len(query), (options.window, query.device)
        if place not in self._masks:
            self._masks[place] = block_mask(self._packing, *place)
        padding = (0, 0, 0, 0, 0, padded_length(tokens) - tokens)
        # The kernel is compiled for its inputs' strides, and lays its output out as the queries are.
        padded = (pad(states, padding).contiguous()[None].transpose(1, 2) for states in (query, key, value))
        output = compiled_kernel()(
            *padded,
            score_mod=_soft_cap(options.softcap) if options.softcap else None,
            block_mask=self._masks[place],
            scale=options.scale,
            enable_gqa=True,
        )
        return output.squeeze(0).transpose(0, 1)[:tokens]


def _soft_cap(cap: float) -> Callable[..., Tensor]:
    def capped(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return torch.tanh(score / cap) * cap

    return capped


def block_mask(packing: Packing, window: int | None, device: torch.device) -> BlockMask:
    """Made on the host from each block's extremes, with no array of tokens × tokens and no wait for the device."""
    first, end = packing.reach(window, padded_length(len(packing.ids)))
    firsts, ends = first.reshape(-1, _BLOCK), end.reshape(-1, _BLOCK)
    keys = np.arange(0, len(first), _BLOCK)
    queries = keys[:, None]
    some = (firsts.min(1)[:, None] < keys + _BLOCK) & (keys <= queries) & (queries < ends.max(1))
    full = (firsts.max(1)[:, None] <= keys) & (keys < queries) & (queries + _BLOCK <= ends.min(1))
    first_of, end_of = (upload(each, device, torch.int32) for each in (first, end))

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (first_of[query] <= key) & (key <= query) & (query < end_of[key])

    def listed(side: str, blocks: NDArray[np.bool_]) -> dict[str, Tensor]:
        lists = {"num_blocks": blocks.sum(1), "indices": np.argsort(~blocks, axis=1, kind="stable")}
        return {f"{side}_{name}": upload(each, device, torch.int32)[None, None] for name, each in lists.items()}

    partial = some & ~full
    lists = listed("kv", partial) | listed("full_kv", full) | listed("q", partial.T) | listed("full_q", full.T)
    size = len(first)
    return BlockMask(seq_lengths=(size, size), BLOCK_SIZE=(_BLOCK, _BLOCK), mask_mod=sees, **lists)  # type: ignore[arg-type]
