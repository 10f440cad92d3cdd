"""The prompts of each rollout."""

from prefloop.rendering.splits import shuffled_order
from prefloop_worker.training.data import Split
from prefloop_worker.training.policies.replies import PromptBatch


class PromptStream:
    """One shuffled epoch after another, so that every rollout is full, even where the prompts are fewer than that."""

    def __init__(self, split: Split, seed: int) -> None:
        self._split = split
        self._seed = seed
        self._epoch, self._order = -1, split.indices

    def take(self, start: int, count: int) -> PromptBatch:
        return PromptBatch.of(self._split, [self._at(position) for position in range(start, start + count)])

    def _at(self, position: int) -> int:
        split = self._split
        epoch, place = divmod(position, len(split))
        if epoch != self._epoch:
            order = shuffled_order(split.rows.groups, split.indices, rows_per_prompt=1, seed=self._seed, epoch=epoch)
            self._epoch, self._order = epoch, order
        return int(self._order[place])
