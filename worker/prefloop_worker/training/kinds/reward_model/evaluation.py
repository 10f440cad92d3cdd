"""Judging a reward model by its scores for held-out pairs."""

import json
import re
from collections import Counter
from functools import partial

import numpy as np
from torch import Tensor

from prefloop.data.tally import count_words
from prefloop.errors import ModelError
from prefloop.spec.base import suggest
from prefloop.spec.rows import Row, prompt_key, replies_of
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.pairs import ScoredPairs
from prefloop_worker.training.kinds.reward_model.reports import SampleTable, save_plots, save_subsets
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes

_MOST_SUBSETS = 50
_SUBSET_CHARACTERS = 200


def pair_facts(column: str | None) -> Facts:
    """The words in each whole reply and, given a `subset_column`, a number for each of its values. 0 is for none."""

    def subset(row: Row) -> int:
        return 0 if (value := _subset_of(row, column)) is None else prompt_key(value)

    words: Facts = {f"words:{side}": partial(_count_words, side) for side in (0, 1)}
    return words if column is None else {**words, f"subset:{column}": subset}


def _count_words(side: int, row: Row) -> int:
    return count_words(replies_of(row)[side])


def _subset_of(row: Row, column: str | None) -> str | None:
    if (value := row.meta.get(column or "")) is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text[:_SUBSET_CHARACTERS]


class PairEvaluator:
    """For a split that was read with `pair_facts`. Make it before any weights load, since it warns of the data."""

    def __init__(self, context: Context, split: Split, seed: int) -> None:
        self.split = split
        self._context = context
        self._seed = seed
        self._words = np.column_stack([split.fact("words:0"), split.fact("words:1")]).astype(float)
        self._prompts = split.rows.groups[split.indices]
        self._samples = SampleTable(context, split, seed)
        column = context.task.spec.evaluation.subset_column
        self._subsets = {} if column is None else self._find_subsets(column)
        warn_of_few_prompts(context, split.name, len(np.unique(self._prompts)))

    def evaluate(self, scores: Tensor, step: int, *, save: bool) -> dict[str, float]:
        """Metrics for `scores`, [pairs, 2], the same on every rank. With `save` the main one draws plots and tables."""
        context, split, seed = self._context, self.split, self._seed
        pairs = ScoredPairs(scores.double().numpy(), self._words, self._prompts)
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
        by_subset = {value: pairs[positions].accuracy(seed) for value, positions in self._subsets.items()}
        for name, subset in zip(_metric_names(list(by_subset)), by_subset.values(), strict=True):
            metrics[f"subset_accuracy/{name}"] = subset["accuracy"]
        if save and context.devices.is_main:
            self._samples.save(pairs, step)
            save_subsets(context, split, by_subset, step)
            save_plots(context, split, gaps, metrics, step)
        return metrics

    def _find_subsets(self, column: str) -> dict[str, list[int]]:
        """The positions of the pairs of each of the commonest values, the largest first."""
        split, warn = self.split, partial(self._context.report.warn, dataset=self.split.name)
        keys, shown = split.fact(f"subset:{column}"), f"`{_shown(column)}` in the evaluation set `{split.name}`"
        sizes = Counter(keys[keys != 0].tolist())
        if not sizes:  # no error, since one of several datasets may well lack it
            others = sorted({_shown(name) for at in range(len(split))[:20] for name in split.row(at).meta} - {column})
            remedy = suggest(column, others[:20]) if others else "Its rows have no other columns."
            message = f"No row of the evaluation set `{split.name}` has `{_shown(column)}`. {remedy}"
            warn("subset_column_missing", f"evaluation.subset_column: {message}")
        elif without := len(split) - sizes.total():
            message = f"{without:,} pairs have no value for {shown}, and count in no subset."
            warn("subset_values_missing", message, pairs=without)
        if len(sizes) > _MOST_SUBSETS:
            message = f"The column {shown} has {len(sizes):,} values. Only the {_MOST_SUBSETS} commonest are reported."
            warn("many_subsets", message, subsets=len(sizes))
        least = min((size for _, size in sizes.most_common(_MOST_SUBSETS)), default=0)
        members = {key: at for at, key in enumerate(keys.tolist()) if key and sizes[key] >= least}
        ranked = sorted((-sizes[key], str(_subset_of(split.row(at), column)), key) for key, at in members.items())
        return {value: np.flatnonzero(keys == key).tolist() for _, value, key in ranked[:_MOST_SUBSETS]}


def warn_of_few_prompts(context: Context, name: str, prompts: int) -> None:
    if prompts < statistics.FEW_PROMPTS:
        context.report.warn(
            "few_eval_prompts",
            f"The evaluation set `{name}` has only {prompts} distinct prompt{'s' * (prompts != 1)}, so its figures "
            f"are noisy and their interval may be too narrow. Evaluate on at least {statistics.FEW_PROMPTS}.",
            dataset=name,
            prompts=prompts,
        )


def _shown(column: str) -> str:
    return repr(column[:80])[1:-1]


def _check_finite(split: Split, scores: Floats) -> None:
    if len(broken := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        raise ModelError(
            f"The model's scores are not finite for {len(broken):,} pairs of `{split.name}`, the first at "
            f"{split.rows.report.position} {split.line(broken[0])}. "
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
