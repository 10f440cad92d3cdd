"""A reward model's plots, as PNG files. Importing this takes a second."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from prefloop.intervals import wilson_interval
from prefloop_worker.training.kinds.reward_model.statistics import (
    CalibrationBin,
    Floats,
    ProbabilityBin,
    sigmoid,
)

_BLUE, _PALE_BLUE, _ORANGE, _GREY = "#2166ac", "#a6c4e2", "#d9730d", "#6b7280"
_COUNT_STYLE: dict[str, Any] = {"size": 8.5, "color": _BLUE}


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    FigureCanvasAgg(figure).print_png(content)
    return content.getvalue()


def calibration_figure(bins: Sequence[CalibrationBin], metrics: Mapping[str, float], subject: str) -> Figure:
    """Accuracy against the size of the gap, with each bin's count above it."""
    summary = f"{metrics['pairs']:,.0f} pairs, accuracy {metrics['accuracy']:.3f}, ECE {metrics['ece']:.3f}"
    figure, axes = _canvas(f"Calibration: {subject}", summary, "Size of the score gap", "Accuracy")
    reach = 1.06 * (bins[-1].gap or 1.0)
    curve = np.linspace(0, reach, 200)
    axes.plot(curve, sigmoid(curve), color=_GREY, label="ideal: sigmoid(gap)")
    if math.isfinite(temperature := metrics["temperature"]):
        label = f"fitted: temperature {temperature:.3g}"
        axes.plot(curve, sigmoid(curve / temperature), color=_ORANGE, linestyle="--", label=label)
    lowest = _draw_bins(axes, [(each.gap, each.accuracy, each.pairs) for each in bins], "pairs")
    bottom = min(0.45, lowest - 0.03)
    axes.set(xlim=(-0.03 * reach, reach), ylim=(bottom, 1 + 0.1 * (1 - bottom)))
    _legend(axes)
    return figure


def gap_figure(gaps: Floats, subject: str) -> Figure:
    """A histogram with an edge at 0, so that no bar mixes right and wrong. The outer bars take the furthest 0.5%."""
    summary = f"{len(gaps):,} pairs, mean gap {gaps.mean():.3g}"
    figure, axes = _canvas(f"Score gaps: {subject}", summary, "Score of chosen minus score of rejected", "Pairs")
    low, high = np.quantile(gaps, 0.005, method="lower"), np.quantile(gaps, 0.995, method="higher")
    width = ((max(high, 0) - min(low, 0)) or 1.0) / np.clip(round(2 * len(gaps) ** 0.4), 8, 60)
    sides = [(-1, -low, gaps[gaps < 0], _ORANGE, "wrong"), (1, high, gaps[gaps > 0], _BLUE, "right")]
    for sign, extent, side, colour, name in sides:
        bars = max(math.ceil(extent / width), 1)
        counts = np.bincount(np.minimum(np.abs(side) / width, bars - 1).astype(np.int64), minlength=bars)
        axes.stairs(counts, sign * width * np.arange(bars + 1), fill=True, color=colour, label=f"{name}: {len(side):,}")
    if ties := int((gaps == 0).sum()):
        axes.bar(0, ties, width / 3, color=_GREY, label=f"tied: {ties:,}", zorder=2)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    _legend(axes)
    return figure


def probability_figure(bins: Sequence[ProbabilityBin], metrics: Mapping[str, float], subject: str) -> Figure:
    """The share of desirable rows against the predicted one, with each bin's count above it."""
    summary = f"{metrics['labels']:,.0f} labels, accuracy {metrics['accuracy']:.3f}, ECE {metrics['ece']:.3f}"
    figure, axes = _canvas(f"Calibration: {subject}", summary, "Predicted: sigmoid(score)", "Share that is desirable")
    axes.plot([0, 1], [0, 1], color=_GREY, label="ideal")
    _draw_bins(axes, [(each.predicted, each.desirable, each.rows) for each in bins], "labels")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.1))
    _legend(axes)
    return figure


def score_figure(scores: Floats, desirable: NDArray[np.bool_], subject: str) -> Figure:
    """A histogram for each class. The outer bars take the furthest 0.5%."""
    summary = f"{len(scores):,} labels, {desirable.mean():.1%} desirable"
    figure, axes = _canvas(f"Scores by label: {subject}", summary, "Score", "Labels")
    scores = scores.clip(np.quantile(scores, 0.005, method="lower"), np.quantile(scores, 0.995, method="higher"))
    edges = np.histogram_bin_edges(scores, min(max(round(2 * len(scores) ** 0.4), 8), 60))
    for side, colour, name in [(scores[~desirable], _ORANGE, "undesirable"), (scores[desirable], _BLUE, "desirable")]:
        axes.stairs(*np.histogram(side, edges), fill=True, alpha=0.6, color=colour, label=f"{name}: {len(side):,}")
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    _legend(axes)
    return figure


def _draw_bins(axes: Axes, bins: Sequence[tuple[float, float, int]], unit: str) -> float:
    """Each is a place, a share and a count. Returns how far down their bars reach."""
    places, shares, _ = np.array(bins).T
    intervals = [wilson_interval(share, count) for _, share, count in bins]
    lows, highs = np.array([(interval.low, interval.high) for interval in intervals]).T
    errors = [shares - lows, highs - shares]
    axes.errorbar(places, shares, errors, fmt="o", color=_BLUE, ecolor=_PALE_BLUE, label="measured, with 95% bars")
    for place, _, count in bins:
        axes.text(place, 0.965, f"{count:,}", transform=axes.get_xaxis_transform(), ha="center", **_COUNT_STYLE)
    axes.figure.text(-0.015, 0.965, unit, ha="right", transform=axes.transAxes, **_COUNT_STYLE)
    return float(lows.min())


def _canvas(title: str, summary: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.2, 4.6), dpi=120)
    axes = figure.add_axes((0.1, 0.19, 0.87, 0.67), xlabel=x_label, ylabel=y_label, axisbelow=True)
    figure.text(0.1, 0.94, title, size=12, weight="bold")
    figure.text(0.1, 0.89, summary, size=10, color=_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#e5e7eb")
    return figure, axes


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, frameon=False, fontsize=9)
