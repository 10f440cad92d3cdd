"""Scoring the pairs of a split."""

import torch
from torch import Tensor

from prefloop.modeling.forward.reward_model import RewardModel
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import Split

_ROWS_IN_MEMORY = 2048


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
