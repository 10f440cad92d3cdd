"""GRPO's mathematics (Shao et al. 2024), with DAPO's mean over tokens and its higher upper clip (Yu et al. 2025).

A group is the replies to one prompt. Scores are [groups, replies], and NaN where one is missing.
"""

import math

from torch import Tensor

from prefloop.spec.kinds.grpo import Scale
from prefloop_worker.training.rollouts.clipping import approximate_kl, ratios

_DEVIATION_FLOOR = 1e-4
_ROUNDING = 1e-8


def flat_groups(scores: Tensor) -> Tensor:
    """Whether no reply of a group scores above another, so that it has nothing to teach: [groups]."""
    return scores.nan_to_num(-math.inf).amax(1) - scores.nan_to_num(math.inf).amin(1) <= _ROUNDING


def group_advantages(scores: Tensor, scale: Scale) -> Tensor:
    """A = (r - the group's mean) / (s + 1e-4), where s is the sample deviation of the group or the batch.

    It is exactly 0 in a flat group, and for a missing score.
    """
    advantages = scores - scores.nanmean(1, keepdim=True)
    if scale != "none":
        advantages = advantages / (_deviations(scores if scale == "group" else scores.view(1, -1)) + _DEVIATION_FLOOR)
    return advantages.masked_fill(scores.isnan() | flat_groups(scores)[:, None], 0.0)


def _deviations(scores: Tensor) -> Tensor:
    squares = (scores - scores.nanmean(1, keepdim=True)).square().nansum(1, keepdim=True)
    return (squares / (scores.isfinite().sum(1, keepdim=True) - 1)).sqrt()


def kl_penalty(log_probs: Tensor, old_log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """ρ (q - 1 - log q), where q = π₀(a) / π(a): [tokens].

    With the ratio ρ, its gradient too is that of KL(π ‖ π₀), though the tokens were drawn from π_old.
    """
    return ratios(log_probs, old_log_probs) * approximate_kl(reference_log_probs, log_probs)
