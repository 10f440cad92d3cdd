"""Shared-prefix packing: several texts as one flat row, in which each distinct prefix stands once.

The texts form a trie. In sorted order, each text adds only what follows its longest common prefix with the one
before it. So a prompt is shared by its replies, a conversation by its later turns and a system prompt by everything,
with no need to be told what is a prompt.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefloop.rendering.tokens import common_prefix

Ids = tuple[int, ...]
Indices = NDArray[np.int64]


class PrefixCounter:
    """Counts the positions that a growing set of texts takes when packed."""

    def __init__(self) -> None:
        self._texts: list[Ids] = []
        self.total = 0

    def cost(self, ids: Ids) -> int:
        """The positions that `ids` would add."""
        place = bisect_left(self._texts, ids)
        neighbours = self._texts[max(place - 1, 0) : place + 1]
        return len(ids) - max((common_prefix(ids, other) for other in neighbours), default=0)

    def add(self, ids: Ids) -> None:
        self.total += self.cost(ids)
        insort(self._texts, ids)


@dataclass(frozen=True)
class Branch:
    """One text's place in the flat row. Its first `shared` positions were laid down by earlier texts."""

    path: Indices
    shared: int

    @property
    def own(self) -> int:
        return len(self.path) - self.shared


@dataclass(frozen=True)
class Packing:
    ids: Indices
    positions: Indices
    paths: list[Indices]
    """For each text, in the order given: where each of its tokens lies in the flat row."""
    branches: list[Branch]
    """The texts that add something, in the flat row's order."""

    def reach(self, window: int | None, length: int = 0) -> tuple[Indices, Indices]:
        """`first` and `end`, such that query q sees key k where `first[q] <= k <= q < end[k]`.

        They are padded to `length`, with tokens that see only themselves.
        """
        first = np.arange(max(len(self.ids), length))
        end = first + 1
        for branch in self.branches:
            path, own = branch.path, np.arange(branch.shared, len(branch.path))
            first[path[own]] = path[np.maximum(own + 1 - (window or len(path)), 0)]
            end[path] = path[-1] + 1
        return first, end


def pack(texts: Sequence[Ids]) -> Packing:
    ids: list[int] = []
    branches: dict[Ids, Branch] = {}
    previous: Ids = ()
    path = np.empty(0, dtype=np.int64)
    for text in sorted(set(texts)):
        shared = common_prefix(previous, text)
        path = np.concatenate([path[:shared], np.arange(len(ids), len(ids) + len(text) - shared)])
        branches[text] = Branch(path, shared)
        ids.extend(text[shared:])
        previous = text
    positions = np.concatenate([np.arange(branch.shared, len(branch.path)) for branch in branches.values()])
    return Packing(np.array(ids), positions, [branches[text].path for text in texts], list(branches.values()))
