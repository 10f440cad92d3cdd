"""A packed row on a CPU: plain matmuls, one tile of queries at a time.

torch's CPU kernel for SDPA computes most of a causal square, one head at a time. Here a tile meets only the keys that
precede it in its own text, and the heads that share keys share a matmul. The row is a trie in preorder, so those keys
are the ancestors of the tile's first token, and the tile itself. Nothing is kept but the inputs.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.packing import Indices, Packing
from prefloop.modeling.limits import TILE_QUERIES

_PAIRS_PER_CALL = 2048
"""The query-key pairs that are worth one tile. Short branches share one where that wastes fewer."""


class _Tile(NamedTuple):
    queries: slice
    keys: slice | Tensor
    bias: Tensor
    """[queries, 1, the last keys], added to their scores. All queries see the keys before those."""


class TiledRow:
    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._tiles: dict[int | None, list[_Tile]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        if options.window not in self._tiles:
            self._tiles[options.window] = list(_make_tiles(self._packing, options.window))
        scale = options.scale or query.shape[2] ** -0.5
        return _TiledAttention.apply(query, key, value, self._tiles[options.window], scale)


def _ranges(packing: Packing) -> list[tuple[Indices, int, int]]:
    """For each tile, its first token's ancestors, and where it starts and stops."""
    ranges: list[tuple[Indices, int, int]] = []
    for branch in packing.branches:
        start, size = int(branch.path[branch.shared]), branch.own
        if ranges and (before := ranges[-1]) and start + size - before[1] <= TILE_QUERIES:
            unseen = len(before[0]) + start - before[1] - branch.shared
            if size * (unseen + start - before[1]) <= _PAIRS_PER_CALL:
                ranges[-1] = before[0], before[1], start + size
                continue
        edges = np.linspace(0, size, -(-size // TILE_QUERIES) + 1).astype(int).tolist()
        ranges += [(branch.path[: branch.shared + a], start + a, start + b) for a, b in pairwise(edges)]
    return ranges


def _make_tiles(packing: Packing, window: int | None) -> Iterator[_Tile]:
    first, end = packing.reach(window)
    for ancestors, start, stop in _ranges(packing):
        keys = np.concatenate(
            [ancestors[np.searchsorted(ancestors, first[start:stop].min()) :], np.arange(start, stop)]
        )
        queries = np.arange(start, stop)[:, None]
        is_clear = (first[start:stop].max() <= keys) & (keys < start) & (stop <= end[keys])
        last = keys[is_clear.argmin() :]
        sees = (first[queries] <= last) & (last <= queries) & (queries < end[last])
        bias = torch.from_numpy(np.where(sees, np.float32(0), np.float32(-np.inf)))[:, None]
        is_run = stop - keys[0] == len(keys)
        yield _Tile(slice(start, stop), slice(keys[0], stop) if is_run else torch.from_numpy(keys), bias)


def _by_key_head(states: Tensor, heads: int) -> Tensor:
    """[tokens, heads × group, size] to [heads, tokens, group, size], in float32."""
    return (
        states.unflatten(1, (heads, -1))
        .transpose(0, 1)
        .to(torch.float32, memory_format=torch.contiguous_format)
        .contiguous()
    )


def _take(states: Tensor, keys: slice | Tensor) -> Tensor:
    return (states[keys] if isinstance(keys, slice) else states.index_select(0, keys)).transpose(0, 1)


def _weights(queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
    scores = queries @ keys.mT
    scores.unflatten(1, (len(bias), -1))[..., -bias.shape[2] :].add_(bias)
    return torch.softmax(scores, -1, out=scores)


class _TiledAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: list[_Tile], scale: float) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.tiles, ctx.scale, heads = tiles, scale, key.shape[1]
        queries, keys, values = _by_key_head(query, heads), key.float() * scale, value.float()
        output = query.new_empty(*query.shape[:2], value.shape[2])
        grouped = output.unflatten(1, (heads, -1)).transpose(0, 1)
        for tile in tiles:
            weights = _weights(queries[:, tile.queries].flatten(1, 2), _take(keys, tile.keys), tile.bias)
            grouped[:, tile.queries] = (weights @ _take(values, tile.keys)).unflatten(1, (len(tile.bias), -1))
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        heads = key.shape[1]
        queries, slopes = _by_key_head(query, heads), _by_key_head(gradients[0], heads)
        keys, values = key.float() * ctx.scale, value.float()
        for_query = query.new_empty(query.shape)
        for_keys, for_values = keys.new_zeros(keys.shape), values.new_zeros(values.shape)
        grouped = for_query.unflatten(1, (heads, -1)).transpose(0, 1)
        for tile in ctx.tiles:
            asked, slope = queries[:, tile.queries].flatten(1, 2), slopes[:, tile.queries].flatten(1, 2)
            seen = _take(keys, tile.keys)
            weights = _weights(asked, seen, tile.bias)
            _add(for_values, tile.keys, weights.mT @ slope)
            for_scores = torch._softmax_backward_data(slope @ _take(values, tile.keys).mT, weights, -1, torch.float32)
            _add(for_keys, tile.keys, for_scores.mT @ asked)
            grouped[:, tile.queries] = (for_scores @ seen).unflatten(1, (len(tile.bias), -1))
        return for_query, for_keys.mul_(ctx.scale), for_values, None, None


def _add(total: Tensor, keys: slice | Tensor, part: Tensor) -> None:
    if isinstance(keys, slice):
        total[keys] += part.transpose(0, 1)
    else:
        total.index_add_(0, keys, part.transpose(0, 1))
