"""Some rows of a tokenised dataset, and dealing them into steps."""

import math
from dataclasses import dataclass

import numpy as np

from prefloop.data.splitting import Indices, shuffled_order
from prefloop.spec.rows import Row
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.mixed_rows import AnyRows, MixedRows


@dataclass(frozen=True)
class Split:
    """Some rows of a tokenised dataset, or of a mix."""

    name: str
    rows: AnyRows
    indices: Indices
    """In rising order. A row that a mix repeats stands here that often."""

    def __len__(self) -> int:
        return len(self.indices)

    def row(self, position: int) -> Row:
        """Read from the dataset again. `position` counts within this split."""
        return self.rows.row(self.indices[position])

    def line(self, position: int) -> int:
        """Where that row lies in the user's file."""
        return self.rows.line(self.indices[position])

    def source(self, position: int) -> str | None:
        """In a mix, the field that names that file."""
        return self.rows.locate(self.indices[position])[0] if isinstance(self.rows, MixedRows) else None

    def place(self, position: int) -> str:
        """Both, for a message: "line 7 of the eval data", or "line 7 of data.train.mix.1"."""
        return self.place_of(self.indices[position])

    def place_of(self, index: int) -> str:
        """The same for an index into `rows`."""
        rows, source = self.rows, f"the {self.name} data"
        if isinstance(rows, MixedRows):
            source, rows, _ = rows.locate(index)
        return f"{rows.report.position} {self.rows.line(index):,} of {source}"

    def fact(self, name: str) -> Indices:
        return self.rows.facts[name][self.indices]

    def sample(self, size: int | None, seed: int) -> "Split":
        """At most `size` rows, always the same ones, with whole prompts as far as they fit."""
        if size is None or len(self) <= size:
            return self
        order = shuffled_order(self.rows.groups, self.indices, rows_per_prompt=8, seed=seed, epoch=0)
        return Split(self.name, self.rows, np.sort(order[:size]))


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
