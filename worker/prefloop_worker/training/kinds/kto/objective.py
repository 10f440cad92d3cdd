"""Tuning a policy with KTO."""

from typing import Any

import torch
from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.trainable import check_is_policy
from prefloop.spec.kinds.kto import KtoJob
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.batches import Batches
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import find_starting_model, start_network
from prefloop_worker.training.core.objective import Evaluation, Objective, merge_sets
from prefloop_worker.training.core.optimizer import Optimizer, ParameterGroup
from prefloop_worker.training.kinds.kto.data import held_out_prompts, labelled_splits
from prefloop_worker.training.kinds.kto.loss import (
    Baseline,
    ClassWeights,
    class_weights,
    kl_baseline,
    kto_losses,
    row_metrics,
)
from prefloop_worker.training.kinds.kto.reference_cache import MATCHED, MISMATCHED
from prefloop_worker.training.kinds.kto.rows import LabelledRows
from prefloop_worker.training.policy.evaluation import PolicyEvaluator
from prefloop_worker.training.policy.reference import load_reference


class KtoObjective(Objective):
    def __init__(self, context: Context, spec: KtoJob) -> None:
        self.context = context
        self.spec = spec
        seed, base = spec.train.seed, find_starting_model(context)
        check_is_policy(base.source, base.renderer)
        train, held_out = labelled_splits(context, spec, base.renderer)
        self.batches = Batches(train, spec.train)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.evaluates = bool(held_out)
        prompts = [held_out_prompts(context, spec, base.renderer, split) for split in held_out]
        judge = spec.judge if held_out else None
        self.evaluator = PolicyEvaluator(context, prompts, base.renderer, spec.generation, seed=seed, judge=judge)

        self.start = start_network(context, Policy, base, seed=seed)
        self.policy: Policy = self.start.network
        self.reference = load_reference(context, base, self.start, seed=seed)
        self.train = LabelledRows(context, train, self.start, self.reference, seed)
        self.held_out = [LabelledRows(context, split, self.start, self.reference, seed) for split in held_out]
        self.weights = self._weigh_classes()
        parts = {"model": ParameterGroup(self.policy, spec.train.learning_rate)}
        self.optimizer = Optimizer(parts, spec.train, context.devices, self.policy.dtype)
        if not self.train.has_partners:
            context.report.warn(
                "no_kl_baseline",
                "All training rows have one prompt, so no completion can be mismatched and the KL baseline stays 0. "
                "Add rows with other prompts to have one.",
            )

    def _weigh_classes(self) -> ClassWeights:
        split, report = self.train.split, self.context.report
        desirable = int(split.rows.labels[split.indices].sum())
        undesirable = len(split) - desirable
        weights = class_weights(self.spec.kto, desirable, undesirable)
        report.info(
            "class_weights",
            f"Training on {desirable:,} desirable rows at weight {weights.desirable:.3g} and {undesirable:,} "
            f"undesirable rows at weight {weights.undesirable:.3g}.",
            desirable_rows=desirable,
            undesirable_rows=undesirable,
            desirable_weight=weights.desirable,
            undesirable_weight=weights.undesirable,
        )
        if not desirable or not undesirable:
            missing = "undesirable" if desirable else "desirable"
            report.warn("one_class", f"No training row is {missing}. Check the labels: KTO works best with both kinds.")
        return weights

    def step(self, step: int) -> dict[str, float]:
        indices = self.batches[step]
        desirable = self.train.desirable(indices)
        # Before the first update the policy is the reference: every log-ratio is 0, and so is the baseline.
        reference = None if step == 1 else self.train.reference_log_probs(indices)
        baseline = self._baseline(indices, reference)
        rows = [[self.train.text(index, MATCHED)] for index in indices]

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            log_probs = self.policy.reply_tokens([rows[index][0] for index in batch]).sums()
            start = log_probs.detach() if reference is None else reference[batch, MATCHED].to(log_probs)
            losses = self._losses(log_probs - start, desirable[batch].to(log_probs.device), baseline)
            return losses.sum(), torch.column_stack([losses, log_probs, log_probs - start])

        results = self.context.backward(self.policy, rows, compute, scale=self.optimizer.loss_scale / len(rows))
        norms = self.optimizer.update()
        losses, log_probs, log_ratios = results.unbind(1)
        if reference is None:
            self.train.cache.values[indices, MATCHED] = log_probs.numpy()
        metrics = row_metrics(losses, log_probs, self.spec.kto.beta * log_ratios, desirable, baseline)
        return metrics | {"grad_norm": norms["model"]}

    def _baseline(self, indices: list[int], reference: Tensor | None) -> Baseline:
        """One value for the whole step on all ranks. Every loss needs it, so it has an earlier pass of its own."""
        if reference is None or not self.train.has_partners:
            return Baseline(0.0, 0.0)
        return kl_baseline(self.train.policy_log_probs(indices, [MISMATCHED])[:, 0] - reference[:, MISMATCHED])

    def _losses(self, log_ratios: Tensor, desirable: Tensor, baseline: Baseline) -> Tensor:
        return kto_losses(log_ratios, desirable, baseline.clamped, self.spec.kto.beta, self.weights)

    def evaluate(self, step: int) -> Evaluation:
        metrics = merge_sets({rows.split.name: self._evaluate_rows(rows, step) for rows in self.held_out})
        metrics |= self.evaluator.evaluate(self.policy, self.reference, step, untrained=step == 0)
        return Evaluation(metrics, score=metrics["judge"] if self.spec.judge else -metrics["loss"])

    def _evaluate_rows(self, rows: LabelledRows, step: int) -> dict[str, float]:
        """The training loss, with one baseline for the whole set."""
        indices = rows.split.indices.tolist()
        desirable, reference = rows.desirable(indices), rows.reference_log_probs(indices)
        log_probs = rows.policy_log_probs(indices, rows.columns) if step else reference
        log_ratios = log_probs - reference
        baseline = kl_baseline(log_ratios[:, MISMATCHED:].flatten())
        losses = self._losses(log_ratios[:, MATCHED], desirable, baseline)
        rewards = self.spec.kto.beta * log_ratios[:, MATCHED]
        return row_metrics(losses, log_probs[:, MATCHED], rewards, desirable, baseline)

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        return self.start.manifest(step).model_copy(update={"system_prompt": self.spec.generation.system_prompt})

    def state(self) -> dict[str, Any]:
        """Also saves the reference's log-probs, which belong to the job and not to one checkpoint."""
        for rows in (self.train, *self.held_out):
            rows.cache.save()
        return self.evaluator.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.evaluator.restore(state)
