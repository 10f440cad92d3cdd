"""Splitting rows by prompt, and dealing them into steps.

`groups` gives each row's prompt key; an empty prompt's is negative.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefloop.spec.rows import Row
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.tokenized import TokenizedRows

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """Some rows of a tokenised dataset."""

    name: str
    rows: TokenizedRows
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def row(self, position: int) -> Row:
        """Read from the dataset again. `position` counts within this split."""
        return self.rows.dataset[self._dataset_index(position)]

    def line(self, position: int) -> int:
        """Where that row lies in the user's file."""
        return self.rows.dataset.line(self._dataset_index(position))

    def fact(self, name: str) -> Indices:
        return self.rows.facts[name][self.indices]

    def _dataset_index(self, position: int) -> int:
        return int(self.rows.row_index[self.indices[position]])

    def sample(self, size: int | None, seed: int) -> "Split":
        """At most `size` rows, always the same ones, with whole prompts as far as they fit."""
        if size is None or len(self) <= size:
            return self
        order = shuffled_order(self.rows.groups, self.indices, rows_per_prompt=8, seed=seed, epoch=0)
        return Split(self.name, self.rows, np.sort(order[:size]))


def split_by_prompt(groups: ArrayLike, fraction: float, seed: int) -> tuple[Indices, Indices]:
    """The training rows and the held-out rows, with `fraction` of the prompts held out whole.

    Each side gets at least one prompt; with a single prompt, or a fraction of 0, nothing is held out. The choice
    depends on the prompts and the seed, not on the order of the rows.
    """
    keys, prompt_of_row = np.unique(np.asarray(groups, np.int64), return_inverse=True)
    held_out = np.zeros(len(keys), bool)
    if fraction > 0 and len(keys) > 1:
        count = min(max(round(fraction * len(keys)), 1), len(keys) - 1)
        salt = _scramble(np.array([seed], np.uint64))
        held_out[np.argsort(_scramble(keys.view(np.uint64) ^ salt))[:count]] = True
    return np.flatnonzero(~held_out[prompt_of_row]), np.flatnonzero(held_out[prompt_of_row])


def shuffled_order(groups: ArrayLike, indices: ArrayLike, *, rows_per_prompt: int, seed: int, epoch: int) -> Indices:
    """`indices` in an epoch's order: shuffled chunks, each of up to `rows_per_prompt` rows of one prompt."""
    random = np.random.default_rng([seed, epoch])
    groups = np.asarray(groups, np.int64)
    rows = random.permutation(np.asarray(indices, np.int64))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    opens_chunk = (np.arange(len(rows)) - np.repeat(starts, sizes)) % rows_per_prompt == 0
    place_of_chunk = random.permutation(int(opens_chunk.sum()))
    return rows[np.argsort(place_of_chunk[np.cumsum(opens_chunk) - 1], kind="stable")]


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Unlike numpy's generators it is the same in every release, so a resumed job keeps its split."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


class Epochs:
    """A split's rows in each epoch's order. The last one asked for is kept."""

    def __init__(self, split: Split, *, rows_per_prompt: int, seed: int) -> None:
        self._split = split
        self._rows_per_prompt = rows_per_prompt
        self._seed = seed
        self._epoch, self._order = -1, split.indices

    def __getitem__(self, epoch: int) -> Indices:
        if epoch != self._epoch:
            groups, indices = self._split.rows.groups, self._split.indices
            self._order = shuffled_order(
                groups, indices, rows_per_prompt=self._rows_per_prompt, seed=self._seed, epoch=epoch
            )
            self._epoch = epoch
        return self._order


class Batches:
    """Each step's rows, as a function of the seed and the step alone. An epoch's last batch may be smaller."""

    def __init__(self, split: Split, spec: TrainSpec) -> None:
        self._epochs = Epochs(split, rows_per_prompt=spec.rows_per_prompt, seed=spec.seed)
        self._size = spec.batch_size
        self.steps_per_epoch = math.ceil(len(split) / spec.batch_size)

    def __getitem__(self, step: int) -> list[int]:
        """Indices into the split's `rows`, for a step counted from 1."""
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        return self._epochs[epoch][batch * self._size : (batch + 1) * self._size].tolist()
