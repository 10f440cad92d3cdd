"""Intervals for a share, and for the difference between two models on the same prompts. 95%, unless `tail` is given."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

TAIL = 0.025
"""The chance that an interval lies wholly above the truth, and likewise below."""

_RESAMPLES = 2000
_CELLS_IN_MEMORY = 1 << 20
_Z_95 = 1.959964
_NEWTON_STEPS = 50
_SLOPE_PENALTY = 0.01


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


def wilson_interval(share: float, count: int) -> Interval:
    """The 95% score interval for a share of `count` independent trials (Wilson, 1927)."""
    pull = _Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    radius = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(max(min(centre - radius, share), 0.0), min(max(centre + radius, share), 1.0))


def share_interval(won: Floats, prompts: NDArray[np.int64], seed: int) -> Interval:
    """A 95% interval for the mean of `won`, from resampling whole prompts, since one prompt's rows are not independent.

    Resampling understates the doubt near 0 and 1, so the interval is never narrower than Wilson's over the rows or,
    where all prompts did equally well, over the prompts.
    """
    prompt_of_row = np.unique(prompts, return_inverse=True)[1]
    totals = np.column_stack([np.bincount(prompt_of_row, won), np.bincount(prompt_of_row)])
    shares = _resampled_shares(totals.astype(np.float64), seed)
    low, high = np.quantile(shares, [0.025, 0.975]).tolist()
    floor = wilson_interval(float(won.mean()), len(won) if high - low > 1e-12 else len(totals))
    return Interval(min(low, floor.low), max(high, floor.high))


def _resampled_shares(totals: Floats, seed: int) -> Floats:
    """`totals` is [prompts, (wins, rows)]. Prompts with equal totals are drawn as one kind, and kinds are few."""
    kinds, frequency = np.unique(totals, axis=0, return_counts=True)
    generator, chunk = np.random.default_rng(seed), max(_CELLS_IN_MEMORY // len(kinds), 1)
    sums = np.concatenate(
        [
            generator.multinomial(len(totals), frequency / len(totals), min(chunk, _RESAMPLES - start)) @ kinds
            for start in range(0, _RESAMPLES, chunk)
        ]
    )
    return sums[:, 0] / sums[:, 1]


def gain_interval(gains: ArrayLike, prompts: ArrayLike, tail: float = TAIL) -> Interval:
    """For the mean of paired differences from -1 to 1. One prompt's rows count as one draw, and ties narrow it.

    One prompt that is all won and one that is all lost are added first (Bonett and Price, 2012), so that a few prompts
    which all agree prove nothing.
    """
    gains, prompt_of_row = np.asarray(gains, np.float64), np.unique(prompts, return_inverse=True)[1]
    sums, sizes = np.bincount(prompt_of_row, gains), np.bincount(prompt_of_row)
    count, size = len(sizes), sizes.mean()
    sums, sizes = np.append(sums, [size, -size]), np.append(sizes, [size, size])
    centre = sums.sum() / sizes.sum()
    error = math.sqrt(np.square(sums - centre * sizes).sum() * (count + 2) / count) / sizes.sum()
    radius, gain = NormalDist().inv_cdf(1 - tail) * error, gains.mean()
    return Interval(float(max(min(centre - radius, gain), -1)), float(min(max(centre + radius, gain), 1)))


def win_rate_interval(outcomes: ArrayLike, prompts: ArrayLike, tail: float = TAIL) -> Interval:
    """An outcome is 1 for a win, 0.5 for a tie and 0 for a loss."""
    gain = gain_interval(2 * np.asarray(outcomes) - 1, prompts, tail)
    return Interval((1 + gain.low) / 2, (1 + gain.high) / 2)


def win_rate_at_equal_length(outcomes: ArrayLike, lengths: ArrayLike, rivals: ArrayLike) -> tuple[float, Interval]:
    """σ(a), where P(win) = σ(a + b tanh(d / rms d)) is fitted to the differences in length d (Dubois et al., 2024).

    A win and a loss at equal length are added first. So where one model's replies are always longer and always win,
    the rate is near a tie and the interval is wide: the data cannot tell length from merit.
    """
    differences = np.asarray(lengths, np.float64) - np.asarray(rivals, np.float64)
    longer = np.tanh(differences / (math.sqrt(np.square(differences).mean()) or 1))
    inputs = np.column_stack([np.ones(len(longer) + 2), np.append(longer, [0, 0])])
    won, penalty, weights = np.append(outcomes, [1, 0]), np.diag([0, _SLOPE_PENALTY]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(inputs @ weights)
        inverse = np.linalg.inv((inputs.T * (chances * (1 - chances))) @ inputs + penalty)
        weights += inverse @ (inputs.T @ (won - chances) - penalty @ weights)
    influence = (inputs @ inverse[0]) * (won - chances)
    radius = _Z_95 * math.sqrt(np.square(influence).sum() * len(won) / len(longer))
    low, rate, high = sigmoid(weights[0] + np.array([-radius, 0, radius])).tolist()
    return rate, Interval(low, high)


def sigmoid(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2
