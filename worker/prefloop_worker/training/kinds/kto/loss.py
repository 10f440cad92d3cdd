"""KTO's loss (Ethayarajh et al., 2024). A log-ratio is log π(y|x) − log π_ref(y|x), summed over a reply's tokens."""

from typing import NamedTuple

import torch
from torch import Tensor

from prefloop.spec.objectives import KtoOptions


class ClassWeights(NamedTuple):
    desirable: float
    undesirable: float


class Baseline(NamedTuple):
    """The paper's reference point z₀, an estimate of KL(π ‖ π_ref)."""

    raw: float
    clamped: float


def class_weights(options: KtoOptions, desirable: int, undesirable: int) -> ClassWeights:
    """The spec's weights. Without any, the rarer class is raised until both weigh the same in all."""
    if options.desirable_weight or options.undesirable_weight or not desirable or not undesirable:
        return ClassWeights(options.desirable_weight or 1.0, options.undesirable_weight or 1.0)
    larger = max(desirable, undesirable)
    return ClassWeights(larger / desirable, larger / undesirable)


def kl_baseline(mismatched_log_ratios: Tensor) -> Baseline:
    """z₀ = max(0, mean log-ratio of mismatched completions), or 0 without any. A float, so it carries no gradient."""
    raw = mismatched_log_ratios.mean().item() if len(mismatched_log_ratios) else 0.0
    return Baseline(raw, max(raw, 0.0))


def kto_losses(log_ratios: Tensor, desirable: Tensor, baseline: float, beta: float, weights: ClassWeights) -> Tensor:
    """λ_D (1 − σ(β (r − z₀))) for a desirable row and λ_U (1 − σ(β (z₀ − r))) for another: [rows]."""
    gain = beta * (log_ratios - baseline)
    return torch.where(desirable, weights.desirable * torch.sigmoid(-gain), weights.undesirable * torch.sigmoid(gain))
