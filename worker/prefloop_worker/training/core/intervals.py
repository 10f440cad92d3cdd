"""95% intervals for a share."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_RESAMPLES = 2000
_CELLS_IN_MEMORY = 1 << 20
_Z_95 = 1.959964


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
