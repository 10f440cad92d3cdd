"""Attention over a packed row: each token sees its own text up to itself, and nothing else.

It is registered with transformers' `AttentionInterface`, so it runs inside unchanged model code. Branches of like
size are gathered into padded blocks, and each block is one SDPA call.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from prefloop.modeling.forward.packing import Branch, Indices, Packing

PACKED_ATTENTION = "prefloop_packed"

# A block may spend this much on padding: a factor, and a number of query-key pairs that is worth one call.
_PADDING_FACTOR = 1.25
_PAIRS_PER_CALL = {"cpu": 4096, "cuda": 1 << 20}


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


class PackedRow:
    """A packing, and the plans for attending over it, which all layers share."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._plans: dict[tuple[int | None, torch.device, torch.dtype], _Plan] = {}

    def plan(self, window: int | None, device: torch.device, dtype: torch.dtype) -> _Plan:
        key = (window, device, dtype)
        if key not in self._plans:
            self._plans[key] = _make_plan(self._packing, window, device, dtype)
        return self._plans[key]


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
    for group in _group_branches(packing.branches, window, _PAIRS_PER_CALL.get(device.type, 4096)):
        firsts = np.array([_first_query(branch, window) for branch in group])
        lengths = np.array([len(branch.path) for branch in group])
        queries, keys = int((lengths - firsts).max()), int(lengths.max())
        # Padding repeats a branch's last token: no real query can see it, and no row of the mask is empty.
        query_positions = np.minimum(firsts[:, None] + np.arange(queries), lengths[:, None] - 1)
        for branch, first, positions in zip(group, firsts, query_positions, strict=True):
            query_index.append(branch.path[positions])
            key_index.append(branch.path[np.minimum(np.arange(keys), len(branch.path) - 1)])
            output_index[branch.path[branch.shared :]] = offset + branch.shared - first + np.arange(branch.own)
            offset += queries
        causal = not firsts.any() and (window is None or keys <= window)
        mask = None if causal else _mask(torch.from_numpy(query_positions).to(device), keys, window, dtype)
        blocks.append(_Block(len(group), queries, keys, mask))
    indices = (np.concatenate(query_index), np.concatenate(key_index), output_index)
    return _Plan(blocks, *(torch.from_numpy(index).to(device) for index in indices))


def _mask(query_positions: Tensor, keys: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """[rows, 1, queries, keys], additive, since SDPA would convert a boolean mask again in every layer."""
    query, key = query_positions[:, None, :, None], torch.arange(keys, device=query_positions.device)
    hidden = key > query if window is None else (key > query) | (key <= query - window)
    return torch.zeros(hidden.shape, dtype=dtype, device=hidden.device).masked_fill_(hidden, -torch.inf)


def _gather(states: Tensor, index: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    """[1, heads, tokens, size] to one [rows, heads, length, size] for each block, with a single copy."""
    parts = states[0].transpose(0, 1).index_select(0, index).split([rows * length for rows, length in shapes])
    return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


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
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Without a `packed_row` this is transformers' SDPA, so the same model can also sample with a KV cache."""
    if packed_row is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    window = sliding_window(getattr(module, "config", None), getattr(module, "layer_idx", None))
    plan = packed_row.plan(window, query.device, value.dtype)
    query_shapes = [(block.rows, block.queries) for block in plan.blocks]
    key_shapes = [(block.rows, block.keys) for block in plan.blocks]
    repeats = query.shape[1] // key.shape[1]
    outputs = []
    for block, queries, keys, values in zip(
        plan.blocks,
        _gather(query.to(value.dtype), plan.query_index, query_shapes),
        _gather(key.to(value.dtype), plan.key_index, key_shapes),
        _gather(value, plan.key_index, key_shapes),
        strict=True,
    ):
        # On CUDA only flash attention takes grouped heads, and it takes neither a mask nor float32.
        if repeats > 1 and query.is_cuda and (block.mask is not None or value.dtype != torch.bfloat16):
            keys, values = keys.repeat_interleave(repeats, dim=1), values.repeat_interleave(repeats, dim=1)
        output = scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=block.mask,
            is_causal=block.mask is None,
            scale=kwargs.get("scaling"),
            enable_gqa=keys.shape[1] != queries.shape[1],
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return joined.index_select(0, plan.output_index)[None], None


AttentionInterface.register(PACKED_ATTENTION, packed_attention)
AttentionMaskInterface.register(PACKED_ATTENTION, sdpa_mask)
