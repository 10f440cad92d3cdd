"""How often a policy passes its check: pass@1 and pass@k, from k replies to each prompt."""

import numpy as np
import torch
from torch import Tensor

from prefloop.intervals import share_interval, wilson_interval
from prefloop.spec.rewards import RewardSpec
from prefloop_worker.training.policy.scores import Scores, as_tensor


def passes(scores: Scores, reward: RewardSpec, pass_score: float | None) -> Tensor | None:
    """1, 0 or NaN for each reply, by the first reward's own score. None where passing has no meaning."""
    raw = as_tensor(scores.first.scores)
    if pass_score is None and reward.source in ("python", "trl"):
        pass_score = 1.0  # less is partial credit
    passed = scores.positive if pass_score is None else raw >= pass_score
    return None if passed is None else torch.where(raw.isnan(), raw, passed.double())


def pass_rates(passed: Tensor, seed: int) -> dict[str, float]:
    """From [prompts, k], with 95% intervals in which a prompt's replies do not count as independent."""
    table = passed.numpy()
    prompts, _ = known = np.nonzero(~np.isnan(table))
    if not len(prompts):
        return {}
    once, ever = float(table[known].mean()), np.bincount(prompts, table[known])[np.unique(prompts)] > 0
    rates = {
        "pass_at_1": (once, share_interval(table[known], prompts, seed)),
        "pass_at_k": (float(ever.mean()), wilson_interval(float(ever.mean()), len(ever))),
    }
    return {
        name + ending: value
        for name, (rate, interval) in rates.items()
        for ending, value in (("", rate), ("_low", interval.low), ("_high", interval.high))
    }
