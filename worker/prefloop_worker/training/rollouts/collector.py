"""The first half of a step: sampling episodes, and all that is measured on them before any weight moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.tokens import Tokens
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Epochs, Split
from prefloop_worker.training.policy.reference import Reference
from prefloop_worker.training.policy.replies import PromptBatch, Sampled, Stream, is_exact, sample_replies
from prefloop_worker.training.policy.scoring import Rewards, Scores

_CALIBRATION_EPISODES = 64
_padded = partial(pad_sequence, batch_first=True)


class PromptStream:
    """One shuffled epoch after another, so that every rollout is full, even where the prompts are fewer than that."""

    def __init__(self, split: Split, seed: int) -> None:
        self._split = split
        self._epochs = Epochs(split, rows_per_prompt=1, seed=seed)

    def take(self, start: int, count: int) -> PromptBatch:
        return PromptBatch.of(self._split, [self._at(position) for position in range(start, start + count)])

    def _at(self, position: int) -> int:
        epoch, place = divmod(position, len(self._split))
        return int(self._epochs[epoch][place])


@dataclass(frozen=True)
class Rollout:
    """The same on every rank. Its tensors are [episodes, tokens], on the CPU, and 0 where `mask` is False."""

    sampled: Sampled
    scores: Scores
    mask: Tensor
    log_probs: Tensor
    reference_log_probs: Tensor
    values: Tensor
    """All 0 without a critic."""
    log_prob_gap: float | None
    """The mean difference between the sampler's log-probs and the training forward's, where both were computed."""

    @property
    def finished(self) -> Tensor:
        return torch.tensor([sample.finished for sample in self.sampled.samples])

    @property
    def log_ratios(self) -> Tensor:
        return self.log_probs - self.reference_log_probs

    @property
    def kl(self) -> float:
        """From the starting policy, in nats a reply."""
        return self.log_ratios.sum(1).mean().item()

    def metrics(self) -> dict[str, float]:
        scores = self.scores
        metrics = {
            "reward": scores.total.mean().item(),
            "reward_std": scores.total.std(correction=0).item(),
            "kl": self.kl,
            "entropy": torch.cat([sample.entropy for sample in self.sampled.samples]).mean().item(),
            "reward_replies_cut": float(scores.replies_cut),
        }
        metrics |= {f"reward/{name}": part.mean().item() for name, part in scores.parts.items()}
        if self.log_prob_gap is not None:
            metrics["log_prob_gap"] = self.log_prob_gap
        return metrics | self.sampled.metrics()


@dataclass(frozen=True)
class Collector:
    context: Context
    policy: Policy
    reference: Reference
    rewards: Rewards
    generation: GenerationSpec
    value_head: Callable[[Tensor], Tensor] | None = None
    """Gives values from the policy's own hidden states."""
    value_model: Callable[[Sequence[Tokens]], list[Tensor]] | None = None
    """Gives each text's values in a pass of its own."""

    def calibrate(self, prompts: PromptStream, seed: int) -> None:
        """Measure rewards that are to be normalised, on replies of their own so that no other setting changes that."""
        if self.rewards.lacks_statistics:
            batch, stream = prompts.take(0, _CALIBRATION_EPISODES), (seed, Stream.CALIBRATION, 0)
            sampled = sample_replies(self.context, self.policy, batch, self.generation, seed=stream)
            self.rewards.score(sampled.replies, calibrate=True)

    def collect(self, prompts: PromptBatch, seed: tuple[int, Stream, int]) -> Rollout:
        """The rewards work on each chunk of replies while the next is sampled, and while the other networks run."""
        context, head = self.context, self.value_head
        with self.rewards.scoring() as scoring:
            sampled = sample_replies(
                context, self.policy, prompts, self.generation, seed=seed, value_head=head, scorings=[scoring]
            )
            texts, gap = sampled.texts, None
            log_probs = [sample.log_probs for sample in sampled.samples]
            values = [sample.values for sample in sampled.samples]
            if not is_exact(self.policy):
                # Rounding alone would otherwise move the first update's ratios away from 1.
                again, values = self._training_forward(texts)
                log_probs, gap = again, (torch.cat(again) - torch.cat(log_probs)).abs().mean().item()
            if self.value_model:
                values = self.value_model(texts)
            reference_log_probs = self.reference.log_probs(context, texts, self.generation.temperature)
            scores = scoring.result()
        mask = _padded([torch.ones(text.reply_length, dtype=torch.bool) for text in texts])
        return Rollout(sampled, scores, mask, _padded(log_probs), _padded(reference_log_probs), _padded(values), gap)

    def _training_forward(self, texts: Sequence[Tokens]) -> tuple[list[Tensor], list[Tensor]]:
        def compute(batch: list[int]) -> Sequence[Tensor]:
            tokens = self.policy.reply_tokens([texts[i] for i in batch], temperature=self.generation.temperature)
            values = self.value_head(tokens.hidden) if self.value_head else torch.zeros_like(tokens.log_probs)
            return torch.column_stack([tokens.log_probs, values]).split(tokens.lengths)

        results = self.context.map(self.policy, [[text] for text in texts], compute)
        return [each[:, 0] for each in results], [each[:, 1] for each in results]
