"""Dealing a split's rows into steps."""

import math

from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.data import Split
from prefloop_worker.training.core.splits import Indices, shuffled_order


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
