"""Several tokenised datasets as one."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from prefloop.data.mixing import join_groups, source_of_row
from prefloop.rendering.tokens import Tokens
from prefloop.spec.rows import Row
from prefloop_worker.training.core.tokenized import TokenizedRows


class MixedRows:
    """Reads like `TokenizedRows`, one source after another. Each row stands once, however often it is trained on."""

    def __init__(self, sources: Mapping[str, TokenizedRows]) -> None:
        """`sources` are keyed by the spec's fields."""
        self._fields, self._parts = list(sources), list(sources.values())
        parts = self._parts
        self.sources = source_of_row([len(part) for part in parts])
        """Each row's source, by its place in the mix."""
        self.key = hashlib.sha256(json.dumps([part.key for part in parts]).encode()).hexdigest()[:32]
        self.groups = join_groups([part.groups for part in parts])
        self.lengths = np.concatenate([part.lengths for part in parts])
        self.labels = np.concatenate([part.labels for part in parts])
        self.margins = np.concatenate([part.margins for part in parts])
        self.facts = {name: np.concatenate([part.facts[name] for part in parts]) for name in parts[0].facts}
        self.extra_columns = {name for part in parts for name in part.extra_columns}
        self._starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int | np.integer[Any]) -> tuple[Tokens, ...]:
        _, part, own = self.locate(index)
        return part[own]

    def __iter__(self) -> Iterator[tuple[Tokens, ...]]:
        return chain.from_iterable(self._parts)

    def row(self, index: int | np.integer[Any]) -> Row:
        _, part, own = self.locate(index)
        return part.row(own)

    def line(self, index: int | np.integer[Any]) -> int:
        _, part, own = self.locate(index)
        return part.line(own)

    def locate(self, index: int | np.integer[Any]) -> tuple[str, TokenizedRows, int]:
        """The field of a row's source, that source, and the row's index there."""
        source = self.sources[index]
        return self._fields[source], self._parts[source], range(len(self))[index] - int(self._starts[source])


AnyRows = TokenizedRows | MixedRows
