"""Supervised tuning: the cross-entropy of the assistant's tokens, as one mean over all that count in a step."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop.spec.kinds.sft import SftJob
from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.core.optimizer import ParameterGroup
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.policy.objective import PolicyObjective

_USUAL_WIDTH = 4096
_LARGEST_TOKEN_FACTOR = 8


class SftObjective(PolicyObjective[SftJob]):
    def parameter_groups(self) -> dict[str, ParameterGroup]:
        """Adam moves a new token's logit in proportion to the model's width, so a narrow one needs larger steps."""
        width = self.network.model.config.get_text_config().hidden_size
        factor = min(max(_USUAL_WIDTH / width, 1), _LARGEST_TOKEN_FACTOR)
        return {"model": ParameterGroup(self.network, self.spec.train.learning_rate, token_factor=factor)}

    def step(self, step: int) -> dict[str, float]:
        rows = [self.train.rows[index] for index in self.batches[step]]
        tokens = _counted(rows)

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            sums = self._sums(rows, batch)
            return sums[:, 0].sum() * (len(rows) / tokens), sums  # `learn` divides by the rows

        sums, norms = self.learn(rows, compute)
        return _metrics(sums.sum(0), tokens) | {"tokens": tokens} | norms

    def _sums(self, rows: Rows, batch: list[int]) -> Tensor:
        """Each row's summed loss, and how many of its tokens were the likeliest: [batch, 2]."""
        tokens = self.network.reply_tokens([rows[index][0] for index in batch], hits=True)
        return torch.column_stack([-tokens.sums(), tokens.sums(tokens.hits)])

    def evaluate(self, step: int) -> Evaluation:
        return self.evaluate_by_loss(step, {split.name: self._evaluate_rows(split) for split in self.held_out})

    def doubts(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """The closing token is one of a turn's many, so the loss can look well while the model never writes it."""
        if not self.held_out:
            return {}
        split = self.held_out[0].sample(ROWS_IN_MEMORY, self.spec.train.seed)
        limit, ended = self.spec.generation.max_new_tokens, metrics["eos_rate"]
        texts = [split.rows[index][0] for index in split.indices.tolist()]
        short = sum(not text.reply_cut and len(range(*text.spans[-1])) <= limit for text in texts) / len(texts)
        if short < 0.5 or ended >= short / 2:
            return {}
        return {
            "replies_do_not_end": (
                f"{short:.0%} of the held-out replies fit in {limit:,} tokens, but only {ended:.0%} of the published "
                "model's own end by then. Read its samples, and train for more steps or at a higher "
                "`train.learning_rate`."
            )
        }

    def _evaluate_rows(self, split: Split) -> dict[str, float]:
        sums, tokens = torch.zeros(2, dtype=torch.float64), 0
        for start in range(0, len(split), ROWS_IN_MEMORY):
            rows = [split.rows[index] for index in split.indices[start : start + ROWS_IN_MEMORY].tolist()]
            sums += torch.stack(self.context.map(self.network, rows, partial(self._row_sums, rows))).sum(0)
            tokens += _counted(rows)
        metrics = _metrics(sums, tokens)
        return metrics | {"perplexity": math.exp(min(metrics["loss"], 700))}

    def _row_sums(self, rows: Rows, batch: list[int]) -> Sequence[Tensor]:
        return self._sums(rows, batch).unbind()


def _counted(rows: Rows) -> int:
    return sum(text.counted_length for (text,) in rows)


def _metrics(sums: Tensor, tokens: int) -> dict[str, float]:
    loss, hits = sums.tolist()
    return {"loss": loss / tokens, "token_accuracy": hits / tokens}
