"""Cutting rows into micro-batches by a token budget. A row is the texts that must share a forward pass."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from prefloop.modeling.forward.packing import PrefixCounter
from prefloop.rendering.tokens import Tokens, common_prefix

Rows = Sequence[Sequence[Tokens]]
Attention = Literal["flex", "tiled", "sdpa"]

# SDPA copies each text's whole prefix, one layer at a time, so a thousand short replies to one prompt are not free.
_ATTENDED_PER_BUDGET = 8


class _Load:
    """The tokens that some rows take together."""

    def __init__(self, packed: bool, attention: Attention) -> None:
        self._copies = attention == "sdpa"
        self._counter = PrefixCounter() if packed else None
        self._seen: set[tuple[int, ...]] = set()
        self._attended = 0

    def add(self, row: Sequence[Tokens]) -> int:
        for text in (part for whole in row for part in whole.parts):
            if text.ids not in self._seen:
                self._seen.add(text.ids)
                self._attended += len(text.ids)
                if self._counter is not None:
                    self._counter.add(text.ids)
        if self._counter is None:
            return self._attended
        return max(self._counter.total, self._attended // _ATTENDED_PER_BUDGET if self._copies else 0)


def _order(rows: Rows, packed: bool) -> list[int]:
    """Packed rows lie next to those with the same start; padded rows next to those of the same length."""
    if packed:
        return sorted(range(len(rows)), key=lambda index: min(text.ids for text in rows[index]))
    return sorted(range(len(rows)), key=lambda index: max(len(text.ids) for text in rows[index]))


def _trees(rows: Rows, order: Sequence[int], packed: bool) -> list[list[int]]:
    """Runs of rows that share enough to be worth keeping in one micro-batch."""
    trees = [[order[0]]] if order else []
    for before, index in pairwise(order):
        text = rows[index][0]
        if packed and common_prefix(rows[before][0].ids, text.ids) >= max(text.reply_start - 1, 1) * 0.75:
            trees[-1].append(index)
        else:
            trees.append([index])
    return trees


def _cut(
    rows: Rows, order: Sequence[int], budget: int, packed: bool, attention: Attention, enough: int
) -> list[list[int]]:
    batches: list[list[int]] = []
    load = _Load(packed, attention)
    for tree in _trees(rows, order, packed):
        if batches and all(load.add(rows[index]) <= min(budget, enough) for index in tree):
            batches[-1].extend(tree)
            continue
        for position, index in enumerate(tree):
            if position == 0 or load.add(rows[index]) > budget:
                batches.append([])
                load = _Load(packed, attention)
                load.add(rows[index])
            batches[-1].append(index)
    return batches


def micro_batches(rows: Rows, budget: int, *, packed: bool, attention: Attention = "sdpa") -> list[list[int]]:
    """The rows' indices, in batches of at most `budget` tokens. A row that is larger runs alone."""
    return _cut(rows, _order(rows, packed), budget, packed, attention, budget)


def shared_micro_batches(
    rows: Rows, budget: int, *, packed: bool, attention: Attention = "sdpa", shares: int, enough: int | None = None
) -> list[list[list[int]]]:
    """Micro-batches for each of several devices, with about the same number of tokens for each.

    Only rows that share a prompt take a batch beyond `enough` tokens.
    """
    order, enough = _order(rows, packed), enough or budget
    if shares == 1:
        return [_cut(rows, order, budget, packed, attention, enough)]
    load = _Load(packed, attention)
    totals = [load.add(rows[index]) for index in order]
    parts: list[list[int]] = [[] for _ in range(shares)]
    for index, (before, after) in zip(order, pairwise([0, *totals]), strict=True):
        parts[min((before + after) * shares // (2 * totals[-1]), shares - 1)].append(index)
    return [_cut(rows, part, budget, packed, attention, enough) for part in parts]


def length_buckets(lengths: Sequence[int], *, padding_factor: float, free_tokens: int) -> list[list[int]]:
    """Indices, longest first, in groups that waste little on padding."""
    buckets: list[list[int]] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens += lengths[index]
        if not buckets or (len(buckets[-1]) + 1) * lengths[buckets[-1][0]] > padding_factor * tokens + free_tokens:
            buckets.append([])
            tokens = lengths[index]
        buckets[-1].append(index)
    return buckets
