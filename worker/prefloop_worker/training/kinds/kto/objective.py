"""Tuning a policy with KTO."""

from typing import Any

import torch
from torch import Tensor

from prefloop.modeling.precision import upload
from prefloop.spec.kinds.kto import KtoJob
from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.kinds.kto import loss
from prefloop_worker.training.kinds.kto.loss import Baseline, ClassWeights
from prefloop_worker.training.kinds.kto.rows import MATCHED, MISMATCHED, LabelledRows
from prefloop_worker.training.policy.objective import PolicyObjective


class KtoObjective(PolicyObjective[KtoJob]):
    def load_networks(self) -> None:
        super().load_networks()
        self.rows, *self.held_out_rows = (LabelledRows(self, split) for split in (self.train, *self.held_out))
        self.weights = self._weigh_classes()
        if not self.rows.has_partners:
            self.context.report.warn(
                "no_kl_baseline",
                "All training rows have one prompt, so no completion can be mismatched and the KL baseline stays 0. "
                "Add rows with other prompts to have one.",
            )

    def _weigh_classes(self) -> ClassWeights:
        split, report = self.train, self.context.report
        desirable = int(split.rows.labels[split.indices].sum())
        undesirable = len(split) - desirable
        weights = loss.class_weights(self.spec.kto, desirable, undesirable)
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
        """The three passes are queued on the device one after another, and all that they measure comes back at once."""
        indices, device = self.batches[step], self.network.device
        desirable = self.rows.desirable(indices)
        # Before the first update the policy is the reference: every log-ratio is 0, and so is the baseline.
        reference = None if step == 1 else self.rows.reference_log_probs(indices)
        baseline = self._baseline(indices, reference)
        rows = [[self.rows.text(index, MATCHED)] for index in indices]

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            log_probs = self.network.reply_tokens([rows[index][0] for index in batch]).sums()
            start = log_probs.detach()[:, None] if reference is None else reference[upload(batch, device)]
            losses = self._losses(log_probs - start[:, MATCHED], upload(desirable[batch], device), baseline)
            return losses.sum(), torch.column_stack([losses, log_probs, baseline.raw.expand(len(batch)), start])

        results, norms = self.learn(rows, compute)
        (losses, log_probs, raw), start = results[:, :3].unbind(1), results[:, 3:]
        self.rows.remember(indices, start)
        rewards = self.spec.kto.beta * (log_probs - start[:, MATCHED])
        return loss.row_metrics(losses, log_probs, rewards, desirable, loss.kl_baseline(raw[:1])) | norms

    def _baseline(self, indices: list[int], reference: Tensor | None) -> Baseline:
        """One value for the whole step on all ranks. Every loss needs it, so it has an earlier pass of its own."""
        if reference is None or not self.rows.has_partners:
            return loss.kl_baseline(torch.empty(0, device=self.network.device))
        return loss.kl_baseline(self.rows.policy_log_probs(indices, [MISMATCHED])[:, 0] - reference[:, MISMATCHED])

    def _losses(self, log_ratios: Tensor, desirable: Tensor, baseline: Baseline) -> Tensor:
        return loss.kto_losses(log_ratios, desirable, baseline.clamped, self.spec.kto.beta, self.weights)

    def evaluate(self, step: int) -> Evaluation:
        sets = {rows.split.name: self._evaluate_rows(rows, step) for rows in self.held_out_rows}
        return self.evaluate_by_loss(step, sets)

    def _evaluate_rows(self, rows: LabelledRows, step: int) -> dict[str, float]:
        """The training loss, with one baseline for the whole set."""
        desirable = rows.desirable(rows.split.indices.tolist())
        log_probs, reference = rows.all_log_probs(untrained=not step)
        log_ratios = log_probs - reference
        baseline = loss.kl_baseline(log_ratios[:, MISMATCHED:].flatten())
        losses = self._losses(log_ratios[:, MATCHED], desirable, baseline)
        rewards = self.spec.kto.beta * log_ratios[:, MATCHED]
        return loss.row_metrics(losses, log_probs[:, MATCHED], rewards, desirable, baseline)

    def state(self) -> dict[str, Any]:
        """Also saves the reference's log-probs, which belong to the job and not to one checkpoint."""
        for rows in (self.rows, *self.held_out_rows):
            rows.cache.save()
        return super().state()
