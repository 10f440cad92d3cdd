"""The tables and plots that a reward model's evaluation saves."""

import logging
import math
from functools import cache

import numpy as np

from prefloop.rendering.styles import prompt_text
from prefloop.spec.rows import Row, replies_of, reply_text
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.evaluation import Cells, save_table, shortened
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.scored import Scored, ScoredLabels

logger = logging.getLogger(__name__)


def save_subsets(context: Context, split: Split, by_subset: dict[str, dict[str, float]], step: int) -> None:
    rows: list[Cells] = [
        {"subset": value, **{name: None if math.isnan(figure) else figure for name, figure in metrics.items()}}
        for value, metrics in by_subset.items()
    ]
    save_table(context.report, f"subsets-{split.name}", step, rows)


class SampleTable:
    """The most confident mistakes, worst first, in up to half of the rows. The rest are drawn at random."""

    def __init__(self, context: Context, split: Split, seed: int) -> None:
        self._context, self._split, self._seed = context, split, seed
        self._row = cache(split.row)

    def save(self, scored: Scored, step: int) -> None:
        size, gaps = self._context.task.spec.evaluation.samples, scored.gaps
        mistakes = [position for position in np.argsort(gaps, kind="stable")[: (size + 1) // 2] if gaps[position] < 0]
        drawn = np.random.default_rng(self._seed).choice(len(gaps), min(size, len(gaps)), replace=False)
        rows: list[Cells] = [
            {"picked_as": "confident mistake" if position in mistakes else "random"}
            | row_cells(self._split, self._row(position), scored, position)
            for position in [*mistakes, *(position for position in drawn if position not in mistakes)][:size]
        ]
        save_table(self._context.report, f"samples-{self._split.name}", step, rows)


def row_cells(split: Split, row: Row, scored: Scored, position: int) -> Cells:
    score = scored.scores[position]
    replies = [shortened(reply_text(reply)) for reply in replies_of(row)]
    cells: Cells = {"prompt": shortened(prompt_text(row.prompt))}
    if isinstance(scored, ScoredLabels):
        cells |= {"completion": replies[0], "label": "desirable" if scored.desirable[position] else "undesirable"}
        cells |= {"score": float(score), "probability": float(statistics.sigmoid(score))}
    else:
        cells |= {"chosen": replies[0], "rejected": replies[1]}
        cells |= {"chosen_score": float(score[0]), "rejected_score": float(score[1])}
        cells["gap"] = float(score[0] - score[1])
    cells["source_row"] = split.line(position)
    return cells | ({"source": source} if (source := split.source(position)) else {})


def save_plots(context: Context, split: Split, scored: Scored, metrics: dict[str, float], step: int) -> None:
    subject = f"{split.name}, step {step:,}" if step else split.name
    try:
        from prefloop_worker.training.kinds.reward_model import plots

        if isinstance(scored, ScoredLabels):
            bins = statistics.probability_bins(scored.scores, scored.desirable)
            figures = {
                "calibration": plots.probability_figure(bins, metrics, subject),
                "scores": plots.score_figure(scored.scores, scored.desirable, subject),
            }
        else:
            figures = {
                "calibration": plots.calibration_figure(statistics.calibration_bins(scored.gaps), metrics, subject),
                "gaps": plots.gap_figure(scored.gaps, subject),
            }
        images = {name: plots.png(figure) for name, figure in figures.items()}
    except Exception as error:  # a broken font cache, say, is no reason to lose a run
        logger.exception("Drawing failed.")
        context.report.warn_once("plots_failed", f"The plots could not be drawn: {error}")
        return
    for name, content in images.items():
        context.report.artifact(f"{name}-{split.name}-step-{step}.png", step, content)
