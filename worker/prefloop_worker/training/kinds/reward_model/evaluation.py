"""Judging a reward model by its scores for held-out pairs or labels."""

import re
from collections import Counter
from functools import partial

import numpy as np
from torch import Tensor

from prefloop.errors import ModelError
from prefloop.spec.base import suggest
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.evaluation import warn_of_few_prompts
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model.reports import SampleTable, save_plots, save_subsets
from prefloop_worker.training.kinds.reward_model.rows import are_pairs, subset_of
from prefloop_worker.training.kinds.reward_model.scored import with_scores
from prefloop_worker.training.kinds.reward_model.statistics import Floats

_MOST_SUBSETS = 50


class Evaluator:
    """For a split of one kind, read with `reward_facts`. Make it before any weights load, as it warns of the data."""

    def __init__(self, context: Context, split: Split, seed: int) -> None:
        self.split = split
        self._context = context
        self._seed = seed
        self._unit = "pairs" if are_pairs(split).any() else "labels"
        self._samples = SampleTable(context, split, seed)
        column = context.task.spec.evaluation.subset_column
        self._subsets = {} if column is None else self._find_subsets(column)
        warn_of_few_prompts(context.report, split.name, len(np.unique(split.rows.groups[split.indices])))
        if self._unit == "labels" and len(classes := np.unique(split.rows.labels[split.indices])) == 1:
            context.report.warn(
                "one_class_evaluation",
                f"Every row of the evaluation set `{split.name}` is {'desirable' if classes[0] else 'undesirable'}, so "
                "it has no AUC, and its other figures favour a model that calls all replies so. Add the other kind.",
                dataset=split.name,
            )

    def evaluate(self, scores: Tensor, step: int, *, save: bool) -> dict[str, float]:
        """Metrics for `score_rows`' scores, the same on all ranks. With `save` the main one draws plots and tables."""
        context, split, seed = self._context, self.split, self._seed
        scored = with_scores(split, scores.double().numpy())
        self._check_finite(scored.scores.reshape(len(split), -1))
        metrics = scored.metrics(seed)
        by_subset = {value: scored[positions].summary(seed) for value, positions in self._subsets.items()}
        for name, subset in zip(_metric_names(list(by_subset)), by_subset.values(), strict=True):
            metrics |= {f"subset_{figure}/{name}": subset[figure] for figure in ("accuracy", "auc") if figure in subset}
        if save and context.devices.is_main:
            self._samples.save(scored, step)
            save_subsets(context, split, by_subset, step)
            save_plots(context, split, scored, metrics, step)
        return metrics

    def _check_finite(self, scores: Floats) -> None:
        if len(broken := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
            raise ModelError(
                f"The model's scores are not finite for {len(broken):,} {self._unit} of `{self.split.name}`, the first "
                f"at {self.split.place(broken[0])}. "
                "Use a wider `model.dtype` or, in training, a lower `train.learning_rate`.",
                code="non_finite_scores",
            )

    def _find_subsets(self, column: str) -> dict[str, list[int]]:
        """The positions of the rows of each of the commonest values, the largest first."""
        split, warn = self.split, partial(self._context.report.warn, dataset=self.split.name)
        keys, shown = split.fact(f"subset:{column}"), f"`{_shown(column)}` in the evaluation set `{split.name}`"
        sizes = Counter(keys[keys != 0].tolist())
        if not sizes:  # no error, since one of several datasets may well lack it
            others = sorted({_shown(name) for at in range(len(split))[:20] for name in split.row(at).meta} - {column})
            remedy = suggest(column, others[:20]) if others else "Its rows have no other columns."
            message = f"No row of the evaluation set `{split.name}` has `{_shown(column)}`. {remedy}"
            warn("subset_column_missing", f"evaluation.subset_column: {message}")
        elif without := len(split) - sizes.total():
            message = f"{without:,} {self._unit} have no value for {shown}, and count in no subset."
            warn("subset_values_missing", message, **{self._unit: without})
        if len(sizes) > _MOST_SUBSETS:
            message = f"The column {shown} has {len(sizes):,} values. Only the {_MOST_SUBSETS} commonest are reported."
            warn("many_subsets", message, subsets=len(sizes))
        least = min((size for _, size in sizes.most_common(_MOST_SUBSETS)), default=0)
        members = {key: at for at, key in enumerate(keys.tolist()) if key and sizes[key] >= least}
        ranked = sorted((-sizes[key], str(subset_of(split.row(at), column)), key) for key, at in members.items())
        return {value: np.flatnonzero(keys == key).tolist() for _, value, key in ranked[:_MOST_SUBSETS]}


def _shown(column: str) -> str:
    return repr(column[:80])[1:-1]


def _metric_names(values: list[str]) -> list[str]:
    """Subsets' values are users' text, of which a metric's name keeps only the plain part."""
    names: list[str] = []
    for value in values:
        name = re.sub(r"[^\w.-]+", "_", value)[:48] or "_"
        names.append(f"{name}+{len(names)}" if name in names else name)
    return names
