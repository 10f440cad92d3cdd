"""What KTO logs about some rows, in training and in evaluation."""

import math

import torch
from torch import Tensor

from prefloop_worker.training.kinds.kto.loss import Baseline


def row_metrics(
    losses: Tensor, log_probs: Tensor, rewards: Tensor, desirable: Tensor, baseline: Baseline
) -> dict[str, float]:
    """Each tensor is [rows], and a reward is β × the log-ratio. What an absent class leaves undefined is NaN."""
    good, bad = rewards[desirable], rewards[~desirable]
    return {
        "loss": losses.mean().item(),
        "kl_raw": baseline.raw,
        "kl_baseline": baseline.clamped,
        "reward_desirable": good.mean().item(),
        "reward_undesirable": bad.mean().item(),
        "reward_margin": (good.mean() - bad.mean()).item(),
        "log_prob_desirable": log_probs[desirable].mean().item(),
        "log_prob_undesirable": log_probs[~desirable].mean().item(),
        "auc": area_under_curve(good, bad),
    }


def area_under_curve(good: Tensor, bad: Tensor) -> float:
    """The chance that a desirable row has a higher reward than an undesirable one, with a tie as one half."""
    if not len(good) or not len(bad):
        return math.nan
    ordered = bad.sort().values
    beaten_twice = torch.searchsorted(ordered, good) + torch.searchsorted(ordered, good, right=True)
    return beaten_twice.sum().item() / (2 * len(good) * len(bad))
