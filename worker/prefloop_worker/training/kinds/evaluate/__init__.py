"""The `evaluate` job: measuring a finished model. It keeps no state, so a resumed one starts again."""

from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop_worker.protocol import Finished
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.reporter import finite
from prefloop_worker.training.kinds.evaluate.policy import evaluate_policy
from prefloop_worker.training.kinds.evaluate.reward_model import evaluate_reward_model


def evaluate(context: Context, spec: EvaluateJob) -> Finished:
    metrics = evaluate_policy(context, spec) if spec.judge else evaluate_reward_model(context, spec)
    context.report.metrics(0, "eval", metrics)
    return Finished(publish_step=None, metrics=finite(metrics))
