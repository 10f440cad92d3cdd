"""The largest micro-batches of a job: cut from its rows as the trainer cuts them, or assumed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Literal, NamedTuple

from prefloop.estimate.rows import Texts
from prefloop.modeling.forward.micro_batches import length_buckets, shared_micro_batches
from prefloop.modeling.forward.packing import common_prefix
from prefloop.rendering.tokens import Tokens

Attention = Literal["flex", "sdpa", "padded", "eager"]
"""The first two are packed."""

_ENOUGH_ON_A_CPU = 768


class Load(NamedTuple):
    """One micro-batch. But for `tokens` and `replies`, the counts are of what attention is given."""

    tokens: int
    replies: int
    queries: int
    keys: int
    masked_keys: int
    pairs: int
    """The entries of its masks."""


@dataclass(frozen=True)
class Batching:
    budget: int
    attention: Attention
    devices: int
    on_gpu: bool
    sharded: bool

    @property
    def packed(self) -> bool:
        return self.attention in ("flex", "sdpa")

    def assumed(self, rows: int, texts: int, length: int, reply: int) -> tuple[list[Load], bool]:
        """For rows of `texts` unrelated texts. Also whether a device runs several micro-batches."""
        own, budget = -(-rows // self.devices), self.budget if self.on_gpu else min(self.budget, _ENOUGH_ON_A_CPU)
        # Rows that are a little shorter fill what whole ones would leave of the budget.
        tokens = max(min(budget, own * texts * length), texts * length)
        masked = 0 if self.packed else tokens
        load = Load(tokens, tokens * reply // length, tokens, tokens, masked, masked * length)
        return [load], own * texts * length > tokens

    def cut(self, updates: Iterable[Sequence[Texts]]) -> tuple[list[Load], bool]:
        """The same for real rows: the micro-batches that are the largest in some respect."""
        loads, several = [], False
        for rows in updates:
            enough = None if self.on_gpu else _ENOUGH_ON_A_CPU
            kernel: Literal["flex", "sdpa"] = "flex" if self.attention == "flex" else "sdpa"
            shares = shared_micro_batches(
                rows, self.budget, packed=self.packed, attention=kernel, shares=self.devices, enough=enough
            )
            several |= any(len(share) > 1 for share in shares)
            loads += [self._load([text for row in batch for text in rows[row]]) for each in shares for batch in each]
        return list({max(loads, key=itemgetter(place)) for place in range(len(Load._fields))}), several

    def _load(self, texts: list[Tokens]) -> Load:
        replies, distinct = sum(text.reply_length for text in texts), sorted({text.ids for text in texts})
        if not self.packed:
            lengths = [len(ids) for ids in distinct]
            buckets = length_buckets(lengths, padding_factor=float("inf") if self.sharded else 1.1, free_tokens=64)
            shapes = [(len(bucket), lengths[bucket[0]]) for bucket in buckets]
            tokens = sum(rows * length for rows, length in shapes)
            return Load(tokens, replies, tokens, tokens, tokens, sum(rows * length**2 for rows, length in shapes))
        branches = [(len(ids), len(ids) - common_prefix(before, ids)) for before, ids in pairwise([(), *distinct])]
        masked = [(length, own) for length, own in branches if 2 * own <= length]
        keys = sum(length for length, _ in branches)
        return Load(
            tokens=sum(own for _, own in branches),
            replies=replies,
            queries=keys - sum(length - own for length, own in masked),
            keys=keys,
            masked_keys=sum(length for length, _ in masked),
            pairs=sum(length * own for length, own in masked),
        )
