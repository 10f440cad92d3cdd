"""The prompts of each rollout."""

from prefloop_worker.training.core.batches import Epochs
from prefloop_worker.training.core.data import Split
from prefloop_worker.training.policy.replies import PromptBatch


class PromptStream:
    """One shuffled epoch after another, so that every rollout is full, even where the prompts are fewer than that."""

    def __init__(self, split: Split, seed: int) -> None:
        self._split = split
        self._epochs = Epochs(split, rows_per_prompt=1, seed=seed)

    def take(self, start: int, count: int) -> PromptBatch:
        return PromptBatch.of(self._split, [self._at(position) for position in range(start, start + count)])

    def _at(self, position: int) -> int:
        epoch, place = divmod(position, len(self._split))
        return int(self._epochs[epoch][place])
