"""The largest micro-batches of a job: cut from its rows as the trainer cuts them, or assumed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from operator import itemgetter, mul
from typing import Literal, NamedTuple

from prefloop.estimate.rows import Texts
from prefloop.modeling.forward.micro_batches import length_buckets, shared_micro_batches
from prefloop.modeling.limits import ENOUGH_TOKENS, TILE_QUERIES
from prefloop.rendering.tokens import Tokens, common_prefix

Attention = Literal["flex", "tiled", "sdpa", "padded", "eager"]
PACKED = ("flex", "tiled", "sdpa")


class Load(NamedTuple):
    """One micro-batch. But for `tokens` and `replies`, the counts are of what attention is given."""

    tokens: int
    replies: int
    queries: int
    keys: int
    masked_keys: int
    pairs: int
    """The entries of its masks or, where it is tiled, its weights for one head."""
    at_once: float = 1.0
    """The largest share of it that is computed together. The plain path takes one padded batch after another."""
    follows: bool = False
    """Whether an earlier micro-batch of the same update has left its gradients."""


@dataclass(frozen=True)
class Batching:
    budget: int
    attention: Attention
    devices: int
    on_gpu: bool
    sharded: bool

    @property
    def packed(self) -> bool:
        return self.attention in PACKED

    @property
    def enough(self) -> int:
        return self.budget if self.on_gpu else ENOUGH_TOKENS["cpu"]

    def assumed(self, rows: int, texts: int, length: int, reply: int) -> list[Load]:
        """For rows of `texts` unrelated texts."""
        own, budget = -(-rows // self.devices), min(self.budget, self.enough)
        # Rows that are a little shorter fill what whole ones would leave of the budget.
        tokens = max(min(budget, own * texts * length), texts * length)
        masked, follows = 0 if self.packed else tokens, own * texts * length > tokens
        pairs = _tiled_pairs(length, length) * tokens // length if self.attention == "tiled" else masked * length
        return [Load(tokens, tokens * reply // length, tokens, tokens, masked, pairs, follows=follows)]

    def cut(self, updates: Iterable[Sequence[Texts]]) -> list[Load]:
        """For real rows: the micro-batches that are the largest in some respect."""
        kernel: Literal["flex", "sdpa"] = "sdpa" if self.attention == "sdpa" else "flex"
        loads = [
            self._load([text for row in batch for text in rows[row]])._replace(follows=place > 0)
            for rows in updates
            for share in shared_micro_batches(
                rows, self.budget, packed=self.packed, attention=kernel, shares=self.devices, enough=self.enough
            )
            for place, batch in enumerate(share)
        ]
        groups = [[load for load in loads if load.follows == follows] for follows in (False, True)]
        return list({max(each, key=itemgetter(at)) for each in groups if each for at in range(len(Load._fields))})

    def _load(self, texts: list[Tokens]) -> Load:
        replies = sum(text.counted_length for text in texts)
        distinct = sorted({part.ids for text in texts for part in text.parts})
        if not self.packed:
            lengths = [len(ids) for ids in distinct]
            buckets = length_buckets(lengths, padding_factor=float("inf") if self.sharded else 1.1, free_tokens=64)
            shapes = [(len(bucket), lengths[bucket[0]]) for bucket in buckets]
            sizes, pairs = [rows * length for rows, length in shapes], sum(rows * length**2 for rows, length in shapes)
            tokens = sum(sizes)
            return Load(tokens, replies, tokens, tokens, tokens, pairs, max(sizes) / tokens)
        branches = [(len(ids), len(ids) - common_prefix(before, ids)) for before, ids in pairwise([(), *distinct])]
        masked = [(length, own) for length, own in branches if 2 * own <= length]
        keys = sum(length for length, _ in branches)
        pairs = sum(starmap(_tiled_pairs, branches) if self.attention == "tiled" else starmap(mul, masked))
        return Load(
            tokens=sum(own for _, own in branches),
            replies=replies,
            queries=keys - sum(length - own for length, own in masked),
            keys=keys,
            masked_keys=sum(length for length, _ in masked),
            pairs=pairs,
        )


def _tiled_pairs(length: int, own: int) -> int:
    return own * (2 * length - own + min(own, TILE_QUERIES)) // 2
