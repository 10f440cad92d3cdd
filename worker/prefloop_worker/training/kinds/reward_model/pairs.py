"""Scoring a split's pairs, and the way back from each to its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes, share_interval

_PAIRS_BETWEEN_PROGRESS_REPORTS = 512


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


def score_pairs(
    context: Context, network: RewardModel, split: Split, label: int = 0, progress: RowProgress | None = None
) -> Tensor:
    """[pairs, 2]: the scores of chosen and rejected, on the CPU."""

    def score(rows: Rows, batch: list[int]) -> Sequence[Tensor]:
        return network.logits([text for index in batch for text in rows[index]])[:, label].view(-1, 2).unbind()

    size = _PAIRS_BETWEEN_PROGRESS_REPORTS * context.devices.count if progress else ROWS_IN_MEMORY
    scores = []
    for start in range(0, len(split), size):
        rows = [split.rows[index] for index in split.indices[start : start + size].tolist()]
        scores.append(torch.stack(context.map(network, rows, partial(score, rows))))
        if progress:
            progress.advance(len(rows))
    return torch.cat(scores)
