"""Evaluating a policy: a judge's score for its replies, and their win rate against another model's."""

from prefloop.errors import NotFound
from prefloop.intervals import wilson_interval
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import load_policy
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.storage.sources import resolve_base
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.evaluation import merge_sets, warn_of_few_prompts
from prefloop_worker.training.core.models import (
    StartingModel,
    load_finished,
    load_network,
    report_path,
)
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant, warn_of_exposure
from prefloop_worker.training.kinds.evaluate.policy_contest import compare_policies
from prefloop_worker.training.policy.evaluation import PolicyEvaluator
from prefloop_worker.training.policy.reference import Reference
from prefloop_worker.training.policy.scoring import Rewards


def evaluate_against_baseline(contest: Contest, spec: EvaluateJob) -> dict[str, float]:
    context, model = contest.context, contest.model
    judge = Rewards(context, spec.reward_specs())
    source = DataSource(context, model.renderer, model.sampling(spec.generation), judge.facts())
    splits = source.evaluation_splits(spec.seed)
    return merge_sets(compare_policies(contest, splits, spec.generation, judge, shows_progress=True))


def evaluate_policy(context: Context, spec: EvaluateJob, base: Contestant) -> dict[str, float]:
    """Against its starting model."""
    generation = base.sampling(spec.generation)
    evaluator = PolicyEvaluator(context, generation, spec.seed, spec.judge, None)
    splits = DataSource(context, base.renderer, generation, evaluator.facts()).evaluation_splits(spec.seed)
    prompts = {split.name: min(len(split), spec.evaluation.max_prompts) for split in splits}
    for name, count in prompts.items():
        warn_of_few_prompts(context.report, name, count)
    warn_of_exposure(context, [base.source], [split.sample(spec.evaluation.max_prompts, spec.seed) for split in splits])
    evaluator.prepare(splits, base.renderer)
    policy = load_finished(context, load_policy, base.source, base.renderer)
    report_path(context, policy)
    reference = _starting_model(context, spec, base, policy)

    progress = RowProgress(context.report, sum(prompts.values()))
    metrics = evaluator.evaluate_alone(policy) if reference is None else evaluator.evaluate(policy, reference, 0)
    progress.advance(sum(prompts.values()))
    if reference is not None:
        metrics |= evaluator.start_metrics(reference)
    sizes = {name: _size_and_interval(metrics, name, count) for name, count in prompts.items()}
    return metrics | merge_sets(sizes) | evaluator.totals()


def _starting_model(context: Context, spec: EvaluateJob, base: Contestant, policy: Policy) -> Reference | None:
    manifest = base.source.manifest
    if manifest is None:
        message = f"{base.source.name} was not trained here and has no starting model, so there is no win rate."
        context.report.info("no_starting_model", message)
        return None
    if policy.adapter is not None:
        return Reference(policy, adapter_off=True)
    try:
        with context.devices.main_first():
            start = resolve_base(manifest.base, context.settings)
    except NotFound as error:
        context.report.warn("no_starting_model", f"There is no win rate without the starting model. {error.message}")
        return None
    if start.is_adapter:
        # Merged, as training did, so that its embeddings can grow to the policy's vocabulary.
        return Reference(
            load_network(context, Policy, StartingModel(start, base.renderer), spec.model, seed=0, frozen=True)
        )
    return Reference(load_finished(context, load_policy, start, base.renderer))


def _size_and_interval(metrics: dict[str, float], name: str, prompts: int) -> dict[str, float]:
    """Each prompt has one reply, so the comparisons are independent and need no resampling."""
    rate = metrics.get(f"{name}/judge_win_rate", metrics.get("judge_win_rate"))
    compared = metrics.get(f"{name}/judge_compared", metrics.get("judge_compared"))
    if rate is None or not compared:
        return {"prompts": prompts}
    interval = wilson_interval(rate, int(compared))
    return {"prompts": prompts, "judge_win_rate_low": interval.low, "judge_win_rate_high": interval.high}
