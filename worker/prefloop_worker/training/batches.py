"""Dealing a split's rows into steps."""

import math

from prefloop.rendering.splits import shuffled_order
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.data import Split


class Batches:
    """Each step's rows, as a function of the seed and the step alone. An epoch's last batch may be smaller."""

    def __init__(self, split: Split, spec: TrainSpec) -> None:
        self._split = split
        self._spec = spec
        self.steps_per_epoch = math.ceil(len(split) / spec.batch_size)
        self._epoch, self._order = -1, split.indices

    def __getitem__(self, step: int) -> list[int]:
        """Indices into the split's `rows`, for a step counted from 1."""
        spec = self._spec
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        if epoch != self._epoch:
            groups, indices = self._split.rows.groups, self._split.indices
            self._order = shuffled_order(
                groups, indices, rows_per_prompt=spec.rows_per_prompt, seed=spec.seed, epoch=epoch
            )
            self._epoch = epoch
        return self._order[batch * spec.batch_size : (batch + 1) * spec.batch_size].tolist()
