"""The gate's comparison: a job's new version against its alias's holder, on the rows that the job held out."""

from prefloop.data.mixing import first_of_each_prompt
from prefloop.spec.jobs import PolicyJob, RolloutJob, TrainingJob
from prefloop_worker.protocol import Finished
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.evaluation import merge_sets
from prefloop_worker.training.core.reporter import finite
from prefloop_worker.training.core.row_sets import RowSet, read_held_out
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant
from prefloop_worker.training.kinds.evaluate.policy_contest import compare_policies
from prefloop_worker.training.kinds.evaluate.reward_contest import compare_scores, score_splits
from prefloop_worker.training.kinds.reward_model.rows import by_kind, reward_facts
from prefloop_worker.training.policy.scoring import Rewards


def compare_with_holder(context: Context, spec: TrainingJob) -> Finished:
    """It reports no progress and no curve, since those are the training's. With nothing held out it has no metrics."""
    gate = context.task.gate
    assert gate is not None
    if not (held_out := read_held_out(context)):
        return Finished(publish_step=None, metrics={})
    model = Contestant.find(context, gate.model, None)
    # A policy needs room for the job's replies. A reward model reads as much as it does when served.
    holder = Contestant.find(context, gate.holder, model.renderer.max_length if isinstance(spec, PolicyJob) else None)
    contest = Contest(context, model, holder, spec.train.seed, gate.step, gate.tail)
    sets = _policies(contest, spec, held_out) if isinstance(spec, PolicyJob) else _reward_models(contest, held_out)
    return Finished(publish_step=None, metrics=finite(merge_sets(sets)))


def _policies(contest: Contest, spec: PolicyJob, held_out: list[RowSet]) -> dict[str, dict[str, float]]:
    context, model = contest.context, contest.model
    if spec.judge is None and isinstance(spec, RolloutJob):
        judge = Rewards(context, spec.reward_specs(), spec.combine, by_prompt=spec.kind == "grpo")
    else:
        judge = Rewards(context, [each for each in spec.reward_specs() if each[0] == "judge"])
    judge.set_progress(contest.step, contest.step)
    generation = spec.generation.model_copy(update={"system_prompt": None})  # each has its own, as when it is served
    whole = [rows.tokenized(context, model.renderer, model.sampling(generation), judge.facts()) for rows in held_out]
    splits = [Split(each.name, each.rows, first_of_each_prompt(each.rows.groups, each.indices)) for each in whole]
    return compare_policies(contest, splits, generation, judge, shows_progress=False)


def _reward_models(contest: Contest, held_out: list[RowSet]) -> dict[str, dict[str, float]]:
    context, facts = contest.context, reward_facts(None)
    whole = [rows.tokenized(context, contest.model.renderer, None, facts) for rows in held_out]
    splits, rivals = contest.pair_up([part for split in whole for part in by_kind(split)], None, facts)
    metrics = contest.exposure(splits)
    own, theirs = score_splits(context, contest.model, splits), score_splits(context, contest.baseline, rivals)
    for split, one, other in zip(splits, own, theirs, strict=True):
        metrics[split.name] |= compare_scores(contest, split, one, other)
    return metrics
