"""Scoring a split's pairs, and the way back from each to its row."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from prefloop.modeling.forward.reward_model import RewardModel
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes, share_interval

_ROWS_IN_MEMORY = 2048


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


def score_pairs(context: Context, network: RewardModel, split: Split, label: int = 0) -> Tensor:
    """[pairs, 2]: the scores of chosen and rejected, on the CPU."""
    scores: list[list[float]] = []
    for start in range(0, len(split), _ROWS_IN_MEMORY):
        scores += _score_chunk(context, network, split, start, label)
    return torch.tensor(scores)


def _score_chunk(context: Context, network: RewardModel, split: Split, start: int, label: int) -> list[list[float]]:
    rows = [split.rows[index] for index in split.indices[start : start + _ROWS_IN_MEMORY].tolist()]

    def score(batch: list[int]) -> list[list[float]]:
        return network.logits([text for index in batch for text in rows[index]])[:, label].view(-1, 2).tolist()

    return context.map(network, rows, score)
