"""Evaluating a policy: a judge's score for its replies, and their win rate against its starting model's."""

from prefloop.errors import NotFound
from prefloop.intervals import wilson_interval
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import load_policy
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.storage.sources import resolve_base
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.models import (
    StartingModel,
    find_finished_model,
    load_finished,
    load_network,
    report_path,
)
from prefloop_worker.training.core.objective import merge_sets
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.kinds.reward_model.evaluation import warn_of_few_prompts
from prefloop_worker.training.policy.evaluation import PolicyEvaluator
from prefloop_worker.training.policy.reference import Reference


def evaluate_policy(context: Context, spec: EvaluateJob) -> dict[str, float]:
    base, generation = find_finished_model(context), spec.generation
    if base.source.manifest is not None and generation.system_prompt is None:
        generation = generation.model_copy(update={"system_prompt": base.source.manifest.system_prompt})
    evaluator = PolicyEvaluator(context, generation, spec.seed, spec.judge, None)
    splits = DataSource(context, base.renderer, generation, evaluator.facts()).evaluation_splits(spec.seed)
    prompts = {split.name: min(len(split), spec.evaluation.max_prompts) for split in splits}
    for name, count in prompts.items():
        warn_of_few_prompts(context, name, count)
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


def _starting_model(context: Context, spec: EvaluateJob, base: StartingModel, policy: Policy) -> Reference | None:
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
