"""A split's scored pairs, and the way back from each to its row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefloop.spec.rows import PairRow
from prefloop_worker.training.core.data import Split
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes, share_interval


@dataclass(frozen=True)
class ScoredPairs:
    scores: Floats
    """[pairs, 2], chosen first."""
    words: Floats
    """[pairs, 2]: the length of each whole reply, before any cut."""
    prompts: NDArray[np.int64]

    def __getitem__(self, positions: list[int]) -> "ScoredPairs":
        return ScoredPairs(self.scores[positions], self.words[positions], self.prompts[positions])

    @property
    def gaps(self) -> Floats:
        return self.scores[:, 0] - self.scores[:, 1]

    @property
    def word_gaps(self) -> Floats:
        return self.words[:, 0] - self.words[:, 1]

    def accuracy(self, seed: int) -> dict[str, float]:
        won = outcomes(self.gaps)
        interval = share_interval(won, self.prompts, seed)
        return {
            "pairs": float(len(won)),
            "accuracy": float(won.mean()),
            "accuracy_low": interval.low,
            "accuracy_high": interval.high,
            "length_baseline": float(outcomes(self.word_gaps).mean()),
        }


def pair_row(split: Split, position: int) -> PairRow:
    row = split.rows.dataset[dataset_index(split, position)]
    assert isinstance(row, PairRow)
    return row


def dataset_index(split: Split, position: int) -> int:
    return int(split.rows.row_index[split.indices[position]])
