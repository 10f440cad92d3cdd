"""KTO's loss (Ethayarajh et al., 2024). A log-ratio is log π(y|x) − log π_ref(y|x), summed over a reply's tokens."""

from typing import NamedTuple

import torch
from torch import Tensor

from prefloop.spec.kinds.kto import KtoOptions
from prefloop_worker.training.core.evaluation import area_under_curve


class ClassWeights(NamedTuple):
    desirable: float
    undesirable: float


class Baseline(NamedTuple):
    """The paper's reference point z₀, an estimate of KL(π ‖ π_ref)."""

    raw: Tensor
    clamped: Tensor


def class_weights(options: KtoOptions, desirable: int, undesirable: int) -> ClassWeights:
    """The spec's weights. Without any, the rarer class is raised until both weigh the same in all."""
    if options.desirable_weight or options.undesirable_weight or not desirable or not undesirable:
        return ClassWeights(options.desirable_weight or 1.0, options.undesirable_weight or 1.0)
    larger = max(desirable, undesirable)
    return ClassWeights(larger / desirable, larger / undesirable)


def kl_baseline(mismatched_log_ratios: Tensor) -> Baseline:
    """z₀ = max(0, mean log-ratio of mismatched completions), or 0 without any. It carries no gradient."""
    raw = mismatched_log_ratios.detach().sum() / max(len(mismatched_log_ratios), 1)
    return Baseline(raw, raw.clamp(min=0))


def kto_losses(log_ratios: Tensor, desirable: Tensor, baseline: Tensor, beta: float, weights: ClassWeights) -> Tensor:
    """λ_D (1 − σ(β (r − z₀))) for a desirable row and λ_U (1 − σ(β (z₀ − r))) for another: [rows]."""
    gain = beta * (log_ratios - baseline)
    return torch.where(desirable, weights.desirable * torch.sigmoid(-gain), weights.undesirable * torch.sigmoid(gain))


def row_metrics(
    losses: Tensor, log_probs: Tensor, rewards: Tensor, desirable: Tensor, baseline: Baseline
) -> dict[str, float]:
    """Each tensor is [rows], and a reward is β × the log-ratio. What an absent class leaves undefined is NaN."""
    good, bad = rewards[desirable], rewards[~desirable]
    return {
        "loss": losses.mean().item(),
        "kl_raw": baseline.raw.item(),
        "kl_baseline": baseline.clamped.item(),
        "reward_desirable": good.mean().item(),
        "reward_undesirable": bad.mean().item(),
        "reward_margin": (good.mean() - bad.mean()).item(),
        "log_prob_desirable": log_probs[desirable].mean().item(),
        "log_prob_undesirable": log_probs[~desirable].mean().item(),
        "auc": area_under_curve(good, bad),
    }
