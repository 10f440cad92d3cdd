"""The `evaluate` job: measuring a finished model. It keeps no state, so a resumed one starts again."""

from prefloop.checks.fields import under
from prefloop.checks.models import check_baseline
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop_worker.protocol import Finished
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import find_starting_model
from prefloop_worker.training.core.reporter import finite
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant
from prefloop_worker.training.kinds.evaluate.policy import evaluate_against_baseline, evaluate_policy
from prefloop_worker.training.kinds.evaluate.reward_model import evaluate_reward_model


def evaluate(context: Context, spec: EvaluateJob) -> Finished:
    found = find_starting_model(context, finished=True)
    model, contest = Contestant(found.source, found.renderer, spec.model), None
    if spec.baseline:
        with under("baseline"):
            max_length = model.renderer.max_length if spec.judge else spec.data.max_length
            baseline = Contestant.find(context, spec.baseline, max_length)
        check_baseline(spec, baseline.source, context.settings)
        contest = Contest(context, model, baseline, spec.seed)
    if not spec.judge:
        metrics = evaluate_reward_model(context, spec, model, contest)
    else:
        metrics = evaluate_against_baseline(contest, spec) if contest else evaluate_policy(context, spec, model)
    context.report.metrics(0, "eval", metrics)
    return Finished(publish_step=None, metrics=finite(metrics))
