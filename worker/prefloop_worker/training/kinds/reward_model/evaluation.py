"""Judging a reward model by its scores for held-out pairs."""

import json
import re
from typing import Any

import numpy as np
from torch import Tensor

from prefloop.data.tally import count_words
from prefloop.errors import ModelError
from prefloop.spec.base import suggest
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import Split
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.pairs import ScoredPairs, dataset_index, pair_row
from prefloop_worker.training.kinds.reward_model.reports import save_plots, save_samples, save_subsets
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes

_MOST_SUBSETS = 50
_SUBSET_CHARACTERS = 200


def evaluate_pairs(context: Context, split: Split, scores: Tensor, *, step: int, seed: int) -> dict[str, float]:
    """Metrics for `scores`, [pairs, 2], the same on every rank. The main one also saves the plots and tables."""
    words, subsets = _read_rows(context, split)
    pairs = ScoredPairs(scores.double().numpy(), words, split.rows.groups[split.indices])
    _check_finite(split, pairs.scores)
    gaps = pairs.gaps
    metrics = pairs.accuracy(seed) | {
        "loss": statistics.log_loss(gaps),
        "score_gap": float(gaps.mean()),
        "ece": statistics.expected_calibration_error(gaps),
        "temperature": statistics.fitted_temperature(gaps),
        "length_correlation": statistics.correlation(pairs.scores, pairs.words),
        "prefers_longer": float(outcomes(gaps * pairs.word_gaps).mean()),
    }
    largest = sorted(subsets, key=lambda value: (-len(subsets[value]), value))[:_MOST_SUBSETS]
    by_subset = {value: pairs[subsets[value]].accuracy(seed) for value in largest}
    for name, subset in zip(_metric_names(largest), by_subset.values(), strict=True):
        metrics[f"subset_accuracy/{name}"] = subset["accuracy"]
    is_training = context.task.spec.kind != "evaluate"
    if step == 0:
        if is_training:  # an `evaluate` job has done so before it loaded the model
            warn_of_missing_column(context, split)
        warn_of_few_prompts(context, split.name, len(np.unique(pairs.prompts)))
        _warn_of_subsets(context, split, subsets)
    if context.devices.is_main and (step or not is_training):
        save_samples(context, split, pairs, step, seed)
        save_subsets(context, split, by_subset, step)
        save_plots(context, split, gaps, metrics, step)
    return metrics


def warn_of_few_prompts(context: Context, name: str, prompts: int) -> None:
    if prompts < statistics.FEW_PROMPTS:
        context.report.warn(
            "few_eval_prompts",
            f"The evaluation set `{name}` has only {prompts} distinct prompt{'s' * (prompts != 1)}, so its figures "
            f"are noisy and their interval may be too narrow. Evaluate on at least {statistics.FEW_PROMPTS}.",
            dataset=name,
            prompts=prompts,
        )


def warn_of_missing_column(context: Context, split: Split) -> None:
    """Not an error, since one of several datasets may well lack it."""
    if (column := context.task.spec.evaluation.subset_column) is None:
        return
    others: set[str] = set()
    for position in range(len(split)):
        meta = pair_row(split, position).meta
        if meta.get(column) is not None:
            return
        others.update(meta.keys() - {column} if len(others) < 20 else ())
        context.report.alive()
    remedy = suggest(column, sorted(map(_shown, others))[:20]) if others else "Its rows have no other columns."
    context.report.warn(
        "subset_column_missing",
        f"evaluation.subset_column: No row of the evaluation set `{split.name}` has `{_shown(column)}`. {remedy}",
        dataset=split.name,
    )


def _shown(column: str) -> str:
    return repr(column[:80])[1:-1]


def _read_rows(context: Context, split: Split) -> tuple[Floats, dict[str, list[int]]]:
    """The words in each reply, and the positions of each subset's pairs."""
    column = context.task.spec.evaluation.subset_column
    words = np.empty((len(split), 2))
    subsets: dict[str, list[int]] = {}
    for position in range(len(split)):
        row = pair_row(split, position)
        words[position] = count_words(row.chosen), count_words(row.rejected)
        if column is not None and row.meta.get(column) is not None:
            subsets.setdefault(_as_text(row.meta[column])[:_SUBSET_CHARACTERS], []).append(position)
        context.report.alive()
    return words, subsets


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _check_finite(split: Split, scores: Floats) -> None:
    if len(broken := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        dataset = split.rows.dataset
        raise ModelError(
            f"The model's scores are not finite for {len(broken):,} pairs of `{split.name}`, the first at "
            f"{dataset.report.origin.position} {dataset.line(dataset_index(split, broken[0]))}. "
            "Use a wider `model.dtype` or, in training, a lower `train.learning_rate`.",
            code="non_finite_scores",
        )


def _metric_names(values: list[str]) -> list[str]:
    """Subsets' values are users' text, of which a metric's name keeps only the plain part."""
    names: list[str] = []
    for value in values:
        name = re.sub(r"[^\w.-]+", "_", value)[:48] or "_"
        names.append(f"{name}+{len(names)}" if name in names else name)
    return names


def _warn_of_subsets(context: Context, split: Split, subsets: dict[str, list[int]]) -> None:
    if (column := context.task.spec.evaluation.subset_column) is None or not subsets:
        return
    shown = f"`{_shown(column)}` in the evaluation set `{split.name}`"
    if without := len(split) - sum(map(len, subsets.values())):
        message = f"{without:,} pairs have no value for {shown}, and count in no subset."
        context.report.warn("subset_values_missing", message, dataset=split.name, pairs=without)
    if len(subsets) > _MOST_SUBSETS:
        message = f"The column {shown} has {len(subsets):,} values. Only the {_MOST_SUBSETS} commonest are reported."
        context.report.warn("many_subsets", message, dataset=split.name, subsets=len(subsets))
