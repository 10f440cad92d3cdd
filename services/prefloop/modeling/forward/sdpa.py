"""A packed row through SDPA, the fall-back on every device.

Branches of like size are gathered into padded blocks, and each block is one SDPA call. So each branch gets a copy of
its prefix's keys and values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.packing import Branch, Indices, Packing
from prefloop.modeling.precision import upload

_PADDING_FACTOR = 1.25


class _Costs(NamedTuple):
    pairs_per_call: int
    """The query-key pairs that are worth one call. A block may spend these on padding, beyond the factor."""
    kept_copies: int
    """Copies beyond this multiple of a layer's own queries, keys and values are made again for the backward pass."""
    key_alignment: int
    """CUDA would pad a mask of any other width again in every layer."""


def _costs(device: torch.device) -> _Costs:
    return _Costs(1 << 20, 1, 16) if device.type == "cuda" else _Costs(4096, 2, 1)


@dataclass(frozen=True)
class _Block:
    rows: int
    queries: int
    keys: int
    mask: Tensor | None
    """None where plain causal attention is right."""


@dataclass(frozen=True)
class _Plan:
    blocks: list[_Block]
    query_index: Tensor
    key_index: Tensor
    output_index: Tensor


class SdpaRow:
    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._plans: dict[tuple[int | None, torch.device, torch.dtype], _Plan] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        place = (options.window, query.device, query.dtype)
        if place not in self._plans:
            self._plans[place] = _make_plan(self._packing, *place)
        plan, own_heads = self._plans[place], query.shape[1] + 2 * key.shape[1]
        copies = sum(2 * block.rows * block.keys * _key_heads(block, query, key) for block in plan.blocks)
        if torch.is_grad_enabled() and copies > _costs(query.device).kept_copies * len(query) * own_heads:
            inputs = (plan, query, key, value, options.scale)
            return checkpoint(_attend, *inputs, use_reentrant=False, preserve_rng_state=False)
        return _attend(plan, query, key, value, options.scale)


def _first_query(branch: Branch, window: int | None) -> int:
    """Where a branch's queries start.

    A causal kernel skips half of its square, while a masked one computes all of its rectangle. So where the shared
    prefix is short it is cheaper to query from position 0 and throw the prefix's outputs away.
    """
    fits_window = window is None or len(branch.path) <= window
    return 0 if fits_window and branch.shared < branch.own else branch.shared


def _group_branches(branches: list[Branch], window: int | None, free_pairs: int) -> list[list[Branch]]:
    def shape(branch: Branch) -> tuple[bool, int, int]:
        first = _first_query(branch, window)
        masked = first > 0 or (window is not None and len(branch.path) > window)
        return masked, len(branch.path), len(branch.path) - first

    groups: list[list[Branch]] = []
    group_masked, widest, pairs = None, 0, 0
    for branch in sorted(branches, key=shape):
        masked, keys, queries = shape(branch)
        widest, pairs = max(widest, queries), pairs + queries * keys
        if masked != group_masked or (len(groups[-1]) + 1) * widest * keys > _PADDING_FACTOR * pairs + free_pairs:
            groups.append([])
            group_masked, widest, pairs = masked, queries, queries * keys
        groups[-1].append(branch)
    return groups


def _make_plan(packing: Packing, window: int | None, device: torch.device, dtype: torch.dtype) -> _Plan:
    blocks = []
    query_index: list[Indices] = []
    key_index: list[Indices] = []
    output_index = np.empty(len(packing.ids), dtype=np.int64)
    offset = 0
    for group in _group_branches(packing.branches, window, _costs(device).pairs_per_call):
        firsts = np.array([_first_query(branch, window) for branch in group])
        lengths = np.array([len(branch.path) for branch in group])
        queries, keys = int((lengths - firsts).max()), int(lengths.max())
        causal = not firsts.any() and (window is None or keys <= window)
        keys += 0 if causal else -keys % _costs(device).key_alignment
        # Padding repeats a branch's last token: no real query can see it, and no row of the mask is empty.
        query_positions = np.minimum(firsts[:, None] + np.arange(queries), lengths[:, None] - 1)
        for branch, first, positions in zip(group, firsts, query_positions, strict=True):
            query_index.append(branch.path[positions])
            key_index.append(branch.path[np.minimum(np.arange(keys), len(branch.path) - 1)])
            output_index[branch.path[branch.shared :]] = offset + branch.shared - first + np.arange(branch.own)
            offset += queries
        mask = None if causal else _mask(upload(query_positions, device), keys, window, dtype)
        blocks.append(_Block(len(group), queries, keys, mask))
    indices = (np.concatenate(query_index), np.concatenate(key_index), output_index)
    return _Plan(blocks, *(upload(index, device) for index in indices))


def _mask(query_positions: Tensor, keys: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """[rows, 1, queries, keys], additive, since SDPA would convert a boolean mask again in every layer."""
    query, key = query_positions[:, None, :, None], torch.arange(keys, device=query_positions.device)
    hidden = key > query if window is None else (key > query) | (key <= query - window)
    return torch.zeros(hidden.shape, dtype=dtype, device=hidden.device).masked_fill_(hidden, -torch.inf)


def _gather(states: Tensor, index: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    """[tokens, heads, size] to one [rows, heads, length, size] for each block, with a single copy."""
    parts = states.index_select(0, index).split([rows * length for rows, length in shapes])
    return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


def _key_heads(block: _Block, query: Tensor, key: Tensor) -> int:
    """On CUDA only flash attention takes grouped heads, and it takes neither a mask nor float32."""
    repeated = query.is_cuda and (block.mask is not None or query.dtype != torch.bfloat16)
    return (query if repeated else key).shape[1]


def _attend(plan: _Plan, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    key_shapes = [(block.rows, block.keys) for block in plan.blocks]
    outputs = []
    for block, queries, keys, values in zip(
        plan.blocks,
        _gather(query, plan.query_index, [(block.rows, block.queries) for block in plan.blocks]),
        _gather(key, plan.key_index, key_shapes),
        _gather(value, plan.key_index, key_shapes),
        strict=True,
    ):
        if (repeats := _key_heads(block, query, key) // key.shape[1]) > 1:
            keys, values = keys.repeat_interleave(repeats, dim=1), values.repeat_interleave(repeats, dim=1)
        output = scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=block.mask,
            is_causal=block.mask is None,
            scale=scale,
            enable_gqa=keys.shape[1] != queries.shape[1],
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return joined.index_select(0, plan.output_index)
