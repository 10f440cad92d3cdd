"""Tuning a policy with DPO."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from prefloop.modeling.precision import upload
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds.dpo import DpoJob
from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.kinds.dpo.loss import pair_metrics, preference_losses
from prefloop_worker.training.policy.objective import PolicyObjective
from prefloop_worker.training.policy.reference_cache import ComparedRows

_LARGE_FALL = 0.5
"""Nats for each token of the chosen replies."""


class DpoObjective(PolicyObjective[DpoJob]):
    def load_networks(self) -> None:
        super().load_networks()
        self.rows, *self.held_out_rows = (ComparedRows(self, split) for split in (self.train, *self.held_out))
        self._held_out_lengths = [
            torch.cat([_lengths([split.rows[index]]) for index in split.indices.tolist()]) for split in self.held_out
        ]

    def step(self, step: int) -> dict[str, float]:
        indices, options, device = self.batches[step], self.spec.dpo, self.network.device
        rows = [self.train.rows[index] for index in indices]
        lengths = _lengths(rows)
        # Before the first update the policy is the reference.
        reference = None if step == 1 else self.rows.reference_log_probs(indices)
        # The supervised term is a mean over the step's chosen tokens, and `learn` divides by its pairs.
        sft_weight = options.sft_weight * len(rows) / max(lengths[:, 0].sum().item(), 1)

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            log_probs = self.network.reply_tokens([text for index in batch for text in rows[index]]).sums().view(-1, 2)
            start = log_probs.detach() if reference is None else reference[upload(batch, device)]
            losses = preference_losses(log_probs - start, upload(lengths[batch], device), options)
            return losses.sum() - sft_weight * log_probs[:, 0].sum(), torch.column_stack([log_probs, start])

        results, norms = self.learn(rows, compute)
        log_probs, start = results.chunk(2, dim=1)
        self.rows.remember(indices, start)
        return self._measure(step, log_probs, start, lengths) | norms

    def evaluate(self, step: int) -> Evaluation:
        sets = {
            rows.split.name: self._measure(step, *rows.all_log_probs(untrained=not step), lengths)
            for rows, lengths in zip(self.held_out_rows, self._held_out_lengths, strict=True)
        }
        return self.evaluate_by_loss(step, sets)

    def _measure(self, step: int, log_probs: Tensor, reference: Tensor, lengths: Tensor) -> dict[str, float]:
        """The loss asks only that the rejected replies fall further, so it hides a fall of the chosen ones."""
        fall = ((reference - log_probs)[:, 0].sum() / lengths[:, 0].sum().clamp(min=1)).item()
        if fall > _LARGE_FALL:
            self.context.report.warn_once(
                "chosen_falling",
                f"At step {step} a token of the chosen replies has {math.exp(-fall):.0%} of the probability that it "
                "started with, so the policy is leaving both replies behind. Read its samples. Set `dpo.sft_weight` "
                "(try 0.2), raise `dpo.beta`, or lower `train.learning_rate`.",
                step=step,
                nats_per_token=fall,
            )
        return pair_metrics(log_probs, reference, lengths, self.spec.dpo)

    def state(self) -> dict[str, Any]:
        """Also saves the reference's log-probs, which belong to the job and not to one checkpoint."""
        for rows in (self.rows, *self.held_out_rows):
            rows.cache.save()
        return super().state()


def _lengths(rows: Sequence[Sequence[Tokens]]) -> Tensor:
    return torch.tensor([[text.counted_length for text in row] for row in rows], dtype=torch.float32)
