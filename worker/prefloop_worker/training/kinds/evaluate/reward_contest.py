"""Two reward models on the same pairs or labels, and the paired difference of their accuracies."""

from collections.abc import Sequence

import numpy as np

from prefloop.errors import ModelError
from prefloop.intervals import gain_interval
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.inference import load_reward_model
from prefloop.modeling.scorer import Scorer, check_probes
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.evaluation import save_table
from prefloop_worker.training.core.models import report_path
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.reports import row_cells
from prefloop_worker.training.kinds.reward_model.rows import score_rows
from prefloop_worker.training.kinds.reward_model.scored import Scored, ScoredLabels, with_scores


def load_for_scoring(context: Context, model: Contestant, label: str | None) -> tuple[RewardModel, int]:
    """The network, checked by its probes where it reads as it was trained to, and the index of its output."""
    network, manifest, renderer = model.load(context, load_reward_model), model.source.manifest, model.renderer
    report_path(context, network)
    if manifest is not None:
        same_text = (renderer.text_format, renderer.max_length) == (manifest.text_format, manifest.max_length)
        if same_text and model.spec.tokenizer is None and model.spec.quantization in (None, manifest.quantization):
            check_probes(network, manifest, model.source.name)
    return network, Scorer(network, manifest).label_index(label)


def score_splits(
    context: Context,
    model: Contestant,
    splits: Sequence[Split],
    label: str | None = None,
    progress: RowProgress | None = None,
) -> list[Scored]:
    network, index = load_for_scoring(context, model, label)
    scores = [score_rows(context, network, split, index, progress).double().numpy() for split in splits]
    if not all(np.isfinite(each).all() for each in scores):
        message = f"Some scores of {model.source.name} are not finite. Use a wider `model.dtype`."
        raise ModelError(message, code="non_finite_scores")
    return list(map(with_scores, splits, scores))


def compare_scores(contest: Contest, split: Split, own: Scored, theirs: Scored) -> dict[str, float]:
    """Also saves the table of regressions."""
    right, they_are_right = statistics.outcomes(own.gaps), statistics.outcomes(theirs.gaps)
    gains = right - they_are_right
    interval = gain_interval(gains, own.prompts, contest.tail)
    metrics = {
        "accuracy": right.mean(),
        "baseline_accuracy": they_are_right.mean(),
        "accuracy_gain": gains.mean(),
        "accuracy_gain_low": interval.low,
        "accuracy_gain_high": interval.high,
        "improvements": (gains > 0).sum(),
        "regressions": (gains < 0).sum(),
        "compared": len(gains),
    }
    if isinstance(own, ScoredLabels) and isinstance(theirs, ScoredLabels):
        auc, their_auc = own.auc, theirs.auc  # since accuracy also depends on where a model puts its 0
        metrics |= {"baseline_auc": their_auc, "auc_gain": auc - their_auc}
    _save_regressions(contest, split, own, theirs, gains < 0)
    return {name: float(value) for name, value in metrics.items()}


def _save_regressions(contest: Contest, split: Split, own: Scored, theirs: Scored, is_worse: np.ndarray) -> None:
    """Each model's gaps count in units of its own typical one, since their scales differ."""
    own_gaps, their_gaps = (each.gaps / (np.abs(each.gaps).mean() or 1) for each in (own, theirs))
    order = np.argsort(own_gaps - their_gaps, kind="stable")
    rows = []
    for position in order[is_worse[order]][: contest.context.task.spec.evaluation.samples]:
        row = split.row(position)
        cells, others = (row_cells(split, row, each, position) for each in (own, theirs))
        rows.append(cells | {f"baseline_{name}": others[name] for name in others if name.endswith(("score", "gap"))})
    save_table(contest.context.report, f"regressions-{split.name}", contest.step, rows)
