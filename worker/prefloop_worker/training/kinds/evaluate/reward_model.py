"""Evaluating a published reward model, or any classifier, on pairs or labels."""

from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.inference import load_reward_model
from prefloop.modeling.scorer import Scorer, check_probes
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.models import StartingModel, find_finished_model, load_finished, report_path
from prefloop_worker.training.core.objective import merge_sets
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.kinds.reward_model.evaluation import Evaluator
from prefloop_worker.training.kinds.reward_model.rows import reward_facts, score_rows


def evaluate_reward_model(context: Context, spec: EvaluateJob) -> dict[str, float]:
    base = find_finished_model(context)
    facts = reward_facts(spec.evaluation.subset_column)
    splits = DataSource(context, base.renderer, None, facts).evaluation_splits(spec.seed)
    evaluators = [Evaluator(context, split, spec.seed) for split in splits]
    network = _load(context, spec, base)
    label = Scorer(network, base.source.manifest).label_index(spec.label)
    progress = RowProgress(context.report, sum(map(len, splits)))
    metrics = {}
    for each in evaluators:
        scores = score_rows(context, network, each.split, label, progress)
        metrics[each.split.name] = each.evaluate(scores, 0, save=True)
    return merge_sets(metrics)


def _load(context: Context, spec: EvaluateJob, base: StartingModel) -> RewardModel:
    network = load_finished(context, load_reward_model, base.source, base.renderer)
    report_path(context, network)
    manifest, model = base.source.manifest, spec.model
    if manifest is not None:
        same_text = (base.renderer.text_format, base.renderer.max_length) == (manifest.text_format, manifest.max_length)
        if same_text and model.tokenizer is None and model.quantization in (None, manifest.quantization):
            check_probes(network, manifest, base.source.name)
    return network
