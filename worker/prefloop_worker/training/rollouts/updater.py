"""The second half of a step: several epochs of clipped updates on one rollout."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.network import Network
from prefloop.rendering.tokens import Tokens
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.optimizer import Optimizer
from prefloop_worker.training.policy.replies import Stream

Terms = dict[str, Tensor]
"""Per-token values, [tokens], by the name under which their mean is logged."""
Weights = Mapping[str, float]
"""Each term's weight in the loss. One of weight 0 is only logged."""

_ROUNDING_KL = 0.01


@dataclass(frozen=True)
class Updater:
    context: Context
    optimizer: Optimizer
    epochs: int
    minibatch_size: int
    kl_limit: float | None
    """The updates end once a minibatch's `update_kl` is above this."""

    def learn(
        self, episodes: int, seed: tuple[int, Stream, int], gradients: Callable[[list[int]], dict[str, float] | None]
    ) -> dict[str, float]:
        """Returns the mean of each metric. For GRPO, read groups for episodes.

        `gradients` accumulates those of a minibatch and returns its metrics, or None where it has nothing to teach.
        """
        history: list[dict[str, float]] = []
        updates = 0
        for minibatch in self._minibatches(episodes, seed):
            if (metrics := gradients(minibatch)) is None:
                continue
            history.append(metrics)
            if not updates:
                self._check_on_policy(metrics.get("update_kl", 0.0))
            elif metrics.get("update_kl", 0.0) > (self.kl_limit or math.inf):
                self.optimizer.discard_gradients()
                break
            metrics |= self.optimizer.update()
            updates += 1
        means = {name: fmean(each[name] for each in history if name in each) for name in next(iter(history), ())}
        return means | {"updates": float(updates)}

    def _check_on_policy(self, kl: float) -> None:
        """No weight has moved before the first minibatch, so any KL beyond rounding is the model's own doing."""
        if kl > _ROUNDING_KL:
            self.context.report.warn_once(
                "sampler_mismatch",
                f"Before any update the policy is {kl:.3g} nats a token from the one that sampled, so this model "
                "computes differently from one batch to the next. Try another `model.dtype` or `model.attention`.",
            )

    def _minibatches(self, episodes: int, seed: tuple[int, Stream, int]) -> Iterator[list[int]]:
        generator = np.random.default_rng(seed)
        for _ in range(self.epochs):
            for part in np.array_split(generator.permutation(episodes), -(-episodes // self.minibatch_size)):
                yield part.tolist()

    def backward(
        self,
        network: Network,
        texts: Sequence[Tokens],
        terms_of: Callable[[list[int]], Terms],
        weights: Weights,
        tokens: int | None = None,
    ) -> dict[str, float]:
        """Accumulate the gradient of the loss's mean over the tokens of a minibatch. Returns each term's mean.

        `tokens` is their number, where the minibatch has more episodes than `texts`, whose terms are all 0.
        """

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            terms = terms_of(batch)
            loss = torch.stack([weight * terms[name].sum() for name, weight in weights.items() if weight]).sum()
            table = torch.column_stack([terms[name] for name in weights]).detach()
            by_episode = table.split([texts[index].reply_length for index in batch])
            return loss, torch.stack([part.sum(0) for part in by_episode])

        tokens = tokens or sum(text.reply_length for text in texts)
        rows = [[text] for text in texts]
        sums = self.context.backward(network, rows, compute, scale=self.optimizer.loss_scale / tokens)
        return dict(zip(weights, (sums.sum(0) / tokens).tolist(), strict=True))
