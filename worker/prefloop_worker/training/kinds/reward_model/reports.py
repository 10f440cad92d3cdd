"""The tables and plots that a reward model's evaluation saves."""

import logging
from functools import cache

import numpy as np

from prefloop.rendering.styles import prompt_text
from prefloop.spec.rows import replies_of
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.pairs import ScoredPairs
from prefloop_worker.training.kinds.reward_model.statistics import Floats

logger = logging.getLogger(__name__)
_SAMPLE_CHARACTERS = 4000


def save_subsets(context: Context, split: Split, by_subset: dict[str, dict[str, float]], step: int) -> None:
    if by_subset:
        rows: list[list[str | float]] = [[value, *metrics.values()] for value, metrics in by_subset.items()]
        columns = ["subset", *next(iter(by_subset.values()))]
        context.report.table(f"subsets-{split.name}-step-{step}", step, columns, rows)


class SampleTable:
    """The most confident mistakes, worst first, in up to half of the rows. The rest are drawn at random."""

    def __init__(self, context: Context, split: Split, seed: int) -> None:
        self._context, self._split, self._seed = context, split, seed
        self._row = cache(split.row)

    def save(self, pairs: ScoredPairs, step: int) -> None:
        if not (size := self._context.task.spec.evaluation.samples):
            return
        gaps, split = pairs.gaps, self._split
        mistakes = [position for position in np.argsort(gaps, kind="stable")[: (size + 1) // 2] if gaps[position] < 0]
        drawn = np.random.default_rng(self._seed).choice(len(gaps), min(size, len(gaps)), replace=False)
        rows: list[list[str | float | None]] = []
        for position in [*mistakes, *(position for position in drawn if position not in mistakes)][:size]:
            row = self._row(position)
            texts = map(_shortened, (prompt_text(row.prompt), *replies_of(row)))
            why = "confident mistake" if position in mistakes else "random"
            rows.append([why, *texts, *pairs.scores[position].tolist(), float(gaps[position]), split.line(position)])
        columns = ["picked_as", "prompt", "chosen", "rejected", "chosen_score", "rejected_score", "gap", "source_row"]
        self._context.report.table(f"samples-{split.name}-step-{step}", step, columns, rows)


def _shortened(text: str) -> str:
    if (excess := len(text) - _SAMPLE_CHARACTERS) <= 0:
        return text
    return f"{text[: _SAMPLE_CHARACTERS // 2]} [… {excess:,} characters …] {text[-_SAMPLE_CHARACTERS // 2 :]}"


def save_plots(context: Context, split: Split, gaps: Floats, metrics: dict[str, float], step: int) -> None:
    subject = f"{split.name}, step {step:,}" if step else split.name
    try:
        from prefloop_worker.training.kinds.reward_model.plots import calibration_figure, gap_figure, png

        images = {
            "calibration": png(calibration_figure(statistics.calibration_bins(gaps), metrics, subject)),
            "gaps": png(gap_figure(gaps, subject)),
        }
    except Exception as error:  # a broken font cache, say, is no reason to lose a run
        logger.exception("Drawing failed.")
        context.report.warn_once("plots_failed", f"The plots could not be drawn: {error}")
        return
    for name, content in images.items():
        context.report.artifact(f"{name}-{split.name}-step-{step}.png", step, content)
