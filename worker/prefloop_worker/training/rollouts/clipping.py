"""The clipped policy gradient that PPO and GRPO share (Schulman et al. 2017). All tensors are [tokens]."""

from typing import NamedTuple

import torch
from torch import Tensor

_LARGEST_LOG_RATIO = 20.0


class Clipped(NamedTuple):
    """For each token: its loss, and whether clipping has taken its gradient away."""

    losses: Tensor
    clipped: Tensor


def ratios(log_probs: Tensor, old_log_probs: Tensor) -> Tensor:
    """ρ = π(a) / π_old(a), kept finite."""
    return (log_probs - old_log_probs).clamp(max=_LARGEST_LOG_RATIO).exp()


def policy_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_range: float, clip_high: float | None = None
) -> Clipped:
    """-min(ρ A, clip(ρ, 1 - ε, 1 + ε_high) A). Left out, ε_high is ε."""
    ratio = ratios(log_probs, old_log_probs)
    plain, clipped = -ratio * advantages, -ratio.clamp(1 - clip_range, 1 + (clip_high or clip_range)) * advantages
    return Clipped(torch.maximum(plain, clipped), clipped > plain)


def approximate_kl(log_probs: Tensor, old_log_probs: Tensor) -> Tensor:
    """ρ - 1 - log ρ, an estimate of KL(π_old ‖ π) from π_old's tokens that is never negative."""
    log_ratios = (log_probs - old_log_probs).clamp(max=_LARGEST_LOG_RATIO)
    return log_ratios.expm1() - log_ratios
