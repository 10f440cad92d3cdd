"""Statistics of a reward model's scores, and of their gaps (chosen minus rejected). One that is undefined is NaN."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefloop.intervals import Floats, sigmoid

_BINS = 10


@dataclass(frozen=True)
class CalibrationBin:
    gap: float
    """The mean size of the bin's gaps."""
    accuracy: float
    pairs: int


@dataclass(frozen=True)
class ProbabilityBin:
    predicted: float
    """The mean of σ(score) over the bin's rows."""
    desirable: float
    """The share of them that are."""
    rows: int


def outcomes(gaps: Floats) -> Floats:
    """1 for a positive gap, 0 for a negative one, and one half for a tie."""
    return (np.sign(gaps) + 1) / 2


def log_loss(gaps: Floats) -> float:
    """The mean of -log σ(gap), without margins or centring, so that it compares across jobs."""
    return float(np.logaddexp(0, -gaps).mean())


def correlation(first: Floats, second: Floats) -> float:
    """Pearson's r."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return math.nan
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def expected_calibration_error(gaps: Floats) -> float:
    """How far the confidence σ(|gap|) is from the accuracy, over ten equal bins, weighted by their pairs."""
    confidence = sigmoid(np.abs(gaps))
    bins = np.minimum(((confidence - 0.5) * 2 * _BINS).astype(np.int64), _BINS - 1)
    return float(np.abs(np.bincount(bins, outcomes(gaps) - confidence)).sum() / len(gaps))


def calibration_bins(gaps: Floats) -> list[CalibrationBin]:
    """Accuracy in equal bins of |gap|. The last also takes the largest 1%, and an empty bin is left out."""
    sizes = np.abs(gaps)
    width = (np.quantile(sizes, 0.99) or sizes.max() or 1.0) / _BINS
    bins = np.minimum(sizes / width, _BINS - 1).astype(np.int64)
    totals = zip(np.bincount(bins, sizes), np.bincount(bins, outcomes(gaps)), np.bincount(bins), strict=True)
    return [CalibrationBin(float(size / pairs), float(won / pairs), int(pairs)) for size, won, pairs in totals if pairs]


def probability_bins(scores: Floats, desirable: NDArray[np.bool_]) -> list[ProbabilityBin]:
    """Labelled rows in ten equal bins of σ(score). An empty bin is left out."""
    predicted = sigmoid(scores)
    bins = np.minimum((predicted * _BINS).astype(np.int64), _BINS - 1)
    totals = zip(np.bincount(bins, predicted), np.bincount(bins, desirable), np.bincount(bins), strict=True)
    return [ProbabilityBin(float(total / rows), float(good / rows), int(rows)) for total, good, rows in totals if rows]


def probability_error(bins: list[ProbabilityBin]) -> float:
    """The expected calibration error of labels: how far each bin is from its prediction, weighted by its rows."""
    errors = [abs(each.predicted - each.desirable) for each in bins]
    return float(np.average(errors, weights=[each.rows for each in bins]))


def best_reply_outcomes(scores: Floats, replies: NDArray[np.int64], prompts: NDArray[np.int64]) -> Floats:
    """For each prompt that has a best reply among three or more: 1 if a best one has the top score. A tie is shared.

    `scores` and `replies` are [pairs, 2]. A best reply is one that is chosen, and never rejected for that prompt.
    """
    keys, reply_of_text = np.unique(np.column_stack([prompts.repeat(2), replies.ravel()]), axis=0, return_inverse=True)
    reply_of_text = reply_of_text.ravel()
    score = np.empty(len(keys))
    score[reply_of_text] = scores.ravel()  # any one of a reply's scores, which differ only by rounding
    is_best = np.bincount(reply_of_text[1::2], minlength=len(keys)) == 0
    _, starts, prompt_of_reply = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    is_top = score == np.maximum.reduceat(score, starts)[prompt_of_reply]
    sizes, best, top, both = (np.bincount(prompt_of_reply, each) for each in (None, is_best, is_top, is_best & is_top))
    return (both / top)[(sizes > 2) & (best > 0)]


def fitted_temperature(gaps: Floats) -> float:
    """The T at which σ(gap / T) fits the labels best. Above 1, the model is overconfident.

    The target is (n + 1) / (n + 2) instead of 1 (Platt, 1999), which keeps T above 0 for a model without mistakes.
    No T helps a model whose mean gap is not positive.
    """
    if gaps.mean() <= 0:
        return math.nan
    target, scale = (len(gaps) + 1) / (len(gaps) + 2), float(np.abs(gaps).mean())
    low, high = math.log(scale) - 20, math.log(scale) + 20
    for _ in range(32):  # the loss is convex in 1 / T, so its slope changes sign once
        middle = (low + high) / 2
        too_sharp = gaps @ (sigmoid(gaps / math.exp(middle)) - target) > 0
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.exp((low + high) / 2)
