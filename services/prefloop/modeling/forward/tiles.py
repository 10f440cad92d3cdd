"""A packed row for training on a CPU: plain matmuls, one tile of queries at a time.

A tile meets only the keys that precede it in its own text, and the heads that share keys share a matmul. Unlike SDPA it
needs no copy of a prefix and no mask over it, and it keeps attention's weights, up to a limit, for the backward pass.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.packing import Indices, Packing
from prefloop.modeling.limits import KEPT_PAIRS_PER_TOKEN, TILE_QUERIES

_PAIRS_PER_CALL = 4096
"""The query-key pairs that are worth one tile. Short branches share one where that wastes fewer."""


class _Tile(NamedTuple):
    queries: slice
    keys: slice
    """Among its group's."""
    bias: Tensor
    """[queries, 1, the last keys], added to their scores. All queries see the keys before those."""


class _Group(NamedTuple):
    """One branch, or a run of short ones."""

    keys: list[slice]
    """Runs of the row."""
    tiles: list[_Tile]


class TiledRow:
    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._groups: dict[int | None, list[_Group]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        if options.window not in self._groups:
            reach = self._packing.reach(options.window)
            self._groups[options.window] = [_make_group(*run, *reach) for run in _runs(self._packing)]
        scale = options.scale or query.shape[2] ** -0.5
        return _TiledAttention.apply(query, key, value, self._groups[options.window], scale)


def _runs(packing: Packing) -> list[tuple[Indices, int, int]]:
    """For each group, its first token's ancestors, and where it starts and stops."""
    runs: list[tuple[Indices, int, int]] = []
    for branch in packing.branches:
        start, stop = int(branch.path[branch.shared]), int(branch.path[-1]) + 1
        ancestors, opened, _ = runs[-1] if runs else (branch.path, -TILE_QUERIES, 0)
        wasted = branch.own * (len(ancestors) - branch.shared + 2 * (start - opened))
        if stop - opened <= TILE_QUERIES and wasted <= _PAIRS_PER_CALL:
            runs[-1] = ancestors, opened, stop
        else:
            runs.append((branch.path[: branch.shared], start, stop))
    return runs


def _make_group(ancestors: Indices, start: int, stop: int, first: Indices, end: Indices) -> _Group:
    keys, tiles = np.concatenate([ancestors, np.arange(start, stop)]), []
    for low, high in pairwise(np.linspace(start, stop, -(-(stop - start) // TILE_QUERIES) + 1).astype(int).tolist()):
        queries = np.arange(low, high)[:, None]
        own = slice(*np.searchsorted(keys, [first[low:high].min(), high]).tolist())
        is_clear = (first[low:high].max() <= keys[own]) & (keys[own] < low) & (high <= end[keys[own]])
        last = keys[own][is_clear.argmin() :]
        sees = (first[queries] <= last) & (last <= queries) & (queries < end[last])
        bias = torch.from_numpy(np.where(sees, np.float32(0), np.float32(-np.inf)))
        tiles.append(_Tile(slice(low, high), own, bias[:, None]))
    return _Group([slice(run[0], run[-1] + 1) for run in np.split(keys, np.flatnonzero(np.diff(keys) > 1) + 1)], tiles)


def _grouped(states: Tensor, key_heads: int) -> Tensor:
    """A view of [tokens, heads, size] as [key heads, tokens, the heads that share one, size]."""
    return states.unflatten(1, (key_heads, -1)).transpose(0, 1)


def _rows(grouped: Tensor, tile: _Tile) -> Tensor:
    return grouped[:, tile.queries].flatten(1, 2).float()


def _take(states: Tensor, group: _Group) -> Tensor:
    return torch.cat([states[run].transpose(0, 1) for run in group.keys], 1).float()


def _give_back(total: Tensor, part: Tensor, group: _Group) -> None:
    for run, own in zip(group.keys, part.split([run.stop - run.start for run in group.keys], 1), strict=True):
        total[run].add_(own.transpose(0, 1))


def _weights(queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
    scores = torch.bmm(queries, keys.mT)
    scores.unflatten(1, (len(bias), -1))[..., -bias.shape[2] :].add_(bias)
    return torch.softmax(scores, -1, out=scores)


class _TiledAttention(torch.autograd.Function):
    """It computes in float32, whatever the inputs' type."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, groups: list[_Group], scale: float) -> Tensor:
        ctx.groups, ctx.scale = groups, scale
        kept: list[Tensor | None] = []
        room = KEPT_PAIRS_PER_TOKEN * query.shape[0] * query.shape[1] * any(ctx.needs_input_grad)
        output = query.new_empty(*query.shape[:2], value.shape[2])
        queries, outputs = _grouped(query, key.shape[1]), _grouped(output, key.shape[1])
        for group in groups:
            keys, values = _take(key, group).mul_(scale), _take(value, group)
            for tile in group.tiles:
                weights = _weights(_rows(queries, tile), keys[:, tile.keys], tile.bias)
                outputs[:, tile.queries] = torch.bmm(weights, values[:, tile.keys]).unflatten(1, (len(tile.bias), -1))
                room -= weights.numel()
                kept.append(weights if room >= 0 else None)
        ctx.save_for_backward(query, key, value, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *saved = ctx.saved_tensors
        kept = iter(saved)
        for_query = query.new_empty(query.shape)
        for_key, for_value = torch.zeros(key.shape), torch.zeros(value.shape)
        queries, slopes, for_queries = (_grouped(each, key.shape[1]) for each in (query, gradients[0], for_query))
        for group in ctx.groups:
            keys, values = _take(key, group).mul_(ctx.scale), _take(value, group)
            for_keys, for_values = torch.zeros(keys.shape), torch.zeros(values.shape)
            for tile in group.tiles:
                asked, slope, seen = _rows(queries, tile), _rows(slopes, tile), keys[:, tile.keys]
                weights = _weights(asked, seen, tile.bias) if (weights := next(kept)) is None else weights
                for_values[:, tile.keys].baddbmm_(weights.mT, slope)
                for_scores = torch.bmm(slope, values[:, tile.keys].mT)
                torch._softmax_backward_data(for_scores, weights, -1, torch.float32, grad_input=for_scores)
                for_keys[:, tile.keys].baddbmm_(for_scores.mT, asked)
                for_queries[:, tile.queries] = torch.bmm(for_scores, seen).unflatten(1, (len(tile.bias), -1))
            _give_back(for_key, for_keys, group)
            _give_back(for_value, for_values, group)
        return for_query, for_key.mul_(ctx.scale), for_value, None, None
