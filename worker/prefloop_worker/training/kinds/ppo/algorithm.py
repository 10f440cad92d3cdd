"""PPO's mathematics, in the order in which a step uses it. The policy's loss is in rollouts/clipping.py.

Schulman et al. 2017 (PPO) and 2015 (GAE); Ziegler et al. 2019 (the KL penalty for language models). An episode is one
reply, and an action is one token. Tensors of [episodes, tokens] are padded on the right; True in `mask` means "counts".
"""

import torch
from pydantic import BaseModel
from torch import Tensor

from prefloop.spec.kinds.ppo import PpoOptions
from prefloop_worker.training.rollouts.clipping import Clipped

_VARIANCE_FLOOR = 1e-8
_ROUNDING = 1e-6


class Moments(BaseModel, frozen=True):
    """The mean and variance of all scores so far."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0

    @property
    def is_constant(self) -> bool:
        """Whether there are several scores, and they differ only by rounding."""
        return self.count > 1 and self.variance**0.5 <= _ROUNDING * max(abs(self.mean), 1)

    def including(self, scores: Tensor) -> "Moments":
        if not len(scores):
            return self
        count = self.count + len(scores)
        new, shift = len(scores) / count, scores.mean().item() - self.mean
        variance = (1 - new) * self.variance + new * scores.var(correction=0).item() + new * (1 - new) * shift**2
        return Moments(count=count, mean=self.mean + new * shift, variance=variance)


def shape_scores(scores: Tensor, finished: Tensor, moments: Moments, options: PpoOptions) -> Tensor:
    """Normalise, clip, and then penalise unfinished replies, so that clipping cannot undo the penalty: [episodes]."""
    if options.normalize_scores:
        scores = (scores - moments.mean) / (moments.variance + _VARIANCE_FLOOR) ** 0.5
    if options.score_clip is not None:
        scores = scores.clamp(-options.score_clip, options.score_clip)
    return scores - options.missing_eos_penalty * ~finished


def token_rewards(scores: Tensor, log_ratios: Tensor, mask: Tensor, kl_coef: float) -> Tensor:
    """r_t = -β log(π(a_t) / π₀(a_t)), plus the score at the reply's own last token: [episodes, tokens]."""
    rewards = torch.where(mask, -kl_coef * log_ratios, 0.0)
    rewards[torch.arange(len(scores)), mask.sum(1) - 1] += scores.to(rewards.dtype)
    return rewards


def generalized_advantages(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """A_t = δ_t + γ λ A_{t+1}, where δ_t = r_t + γ V_{t+1} - V_t and V is 0 after the end: [episodes, tokens]."""
    values = torch.where(mask, values, 0.0)
    next_values = torch.nn.functional.pad(values[:, 1:], (0, 1))
    advantages = torch.where(mask, rewards + gamma * next_values - values, 0.0)
    for token in reversed(range(advantages.shape[1] - 1)):
        advantages[:, token] += gamma * gae_lambda * advantages[:, token + 1]
    return advantages


def whiten(advantages: Tensor, mask: Tensor) -> Tensor:
    """Mean 0 and deviation 1 over the tokens that count."""
    variance, mean = torch.var_mean(advantages[mask], correction=0)
    return torch.where(mask, (advantages - mean) * torch.rsqrt(variance + _VARIANCE_FLOOR), 0.0)


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip_range: float | None) -> Clipped:
    """½ max((V - R)², (clip(V, V_old - ε, V_old + ε) - R)²). All are [tokens]."""
    held = values if clip_range is None else values.clamp(old_values - clip_range, old_values + clip_range)
    plain, clipped = (values - returns).square(), (held - returns).square()
    return Clipped(torch.maximum(plain, clipped) / 2, clipped > plain)


def explained_variance(values: Tensor, returns: Tensor) -> float:
    """1 - Var(R - V) / Var(R): 1 for a perfect critic, 0 for a constant one, and NaN where returns do not vary."""
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance > _VARIANCE_FLOOR else float("nan")


def adapted_kl_coef(kl_coef: float, kl: float, episodes: int, options: PpoOptions) -> float:
    """β ← β (1 + K e), where e = clip(KL / target - 1, ±0.2) and K is the rollout's share of the horizon."""
    if options.kl_target is None:
        return kl_coef
    error = min(max(kl / options.kl_target - 1, -0.2), 0.2)
    return kl_coef * (1 + error * min(episodes / options.kl_horizon, 1.0))
