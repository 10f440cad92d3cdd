"""Evaluating a published reward model, or any classifier, on pairs or labels."""

from prefloop.checks.models import label_for
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.evaluation import merge_sets
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant, warn_of_exposure
from prefloop_worker.training.kinds.evaluate.reward_contest import compare_scores, load_for_scoring, score_splits
from prefloop_worker.training.kinds.reward_model.evaluation import Evaluator
from prefloop_worker.training.kinds.reward_model.rows import reward_facts, score_rows
from prefloop_worker.training.kinds.reward_model.scored import with_scores


def evaluate_reward_model(
    context: Context, spec: EvaluateJob, model: Contestant, contest: Contest | None
) -> dict[str, float]:
    facts = reward_facts(spec.evaluation.subset_column)
    splits = DataSource(context, model.renderer, None, facts).evaluation_splits(spec.seed)
    rivals: list[Split] = []
    if contest:
        splits, rivals = contest.pair_up(splits, None, facts)
        metrics = contest.exposure(splits)
    else:
        metrics = {name: {} for name in warn_of_exposure(context, [model.source], splits)[0]}
    evaluators = [Evaluator(context, split, spec.seed) for split in splits]
    network, label = load_for_scoring(context, model, label_for(spec, model.source))
    progress = RowProgress(context.report, sum(map(len, [*splits, *rivals])))
    scored = []
    for each in evaluators:
        scores = score_rows(context, network, each.split, label, progress)
        metrics[each.split.name] |= each.evaluate(scores, 0, save=True)
        scored.append(with_scores(each.split, scores.double().numpy()))
    del network
    if contest:
        theirs = score_splits(context, contest.baseline, rivals, label_for(spec, contest.baseline.source), progress)
        for split, own, other in zip(splits, scored, theirs, strict=True):
            metrics[split.name] |= compare_scores(contest, split, own, other)
    return merge_sets(metrics)
