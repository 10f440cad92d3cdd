"""The first half of a step: sampling episodes, and all that is measured on them before any weight moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.tokens import Tokens
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Epochs, Split
from prefloop_worker.training.policy.reference import Reference
from prefloop_worker.training.policy.replies import PromptBatch, Sampled, Stream, gather_replies, sample_locally
from prefloop_worker.training.policy.scores import Scores
from prefloop_worker.training.policy.scoring import Rewards
from prefloop_worker.training.rollouts.engine import Engine

RATIO_CAP = 2.0
GAP_METRICS = ("log_prob_gap", "capped_fraction")

_CALIBRATION_EPISODES = 64
_MOST_CAPPED = 0.02
_padded = partial(pad_sequence, batch_first=True)


def capped_ratios(log_probs: Tensor, engine_log_probs: Tensor) -> Tensor:
    """min(π(a) / π_engine(a), C): truncated importance sampling, which makes the engine's tokens count as the policy's.

    For each token, since a product over a reply falls towards 0 as the reply gets longer.
    """
    return (log_probs - engine_log_probs).exp().clamp(max=RATIO_CAP)


def gap_terms(log_probs: Tensor, engine_log_probs: Tensor) -> dict[str, Tensor]:
    """For each token: how far apart the two are, and whether its ratio is capped. Their means are `GAP_METRICS`."""
    capped = capped_ratios(log_probs, engine_log_probs) == RATIO_CAP
    return dict(zip(GAP_METRICS, [(log_probs - engine_log_probs).abs(), capped.float()], strict=True))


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
    reference_log_probs: Tensor | None
    entropy: Tensor
    values: Tensor
    """All 0 without a critic."""
    engine_log_probs: Tensor | None
    """Those with which the tokens were drawn, where the training forward has computed `log_probs` again."""

    @cached_property
    def corrections(self) -> Tensor:
        """Each token's weight in the policy's loss."""
        drawn = self.log_probs if self.engine_log_probs is None else self.engine_log_probs
        return capped_ratios(self.log_probs, drawn) * self.mask

    @property
    def finished(self) -> Tensor:
        return torch.tensor([sample.finished for sample in self.sampled.samples])

    @property
    def log_ratios(self) -> Tensor:
        assert self.reference_log_probs is not None
        return self.log_probs - self.reference_log_probs

    @property
    def kl(self) -> float:
        """From the starting policy, in nats a reply."""
        return self.log_ratios.sum(1).mean().item()

    def metrics(self) -> dict[str, float]:
        metrics = {"entropy": self.entropy[self.mask].mean().item()}
        metrics |= {} if self.reference_log_probs is None else {"kl": self.kl}
        return self.scores.metrics() | metrics | self.gap_metrics() | self.sampled.metrics()

    def gap_metrics(self) -> dict[str, float]:
        if self.engine_log_probs is None:
            return {}
        terms = gap_terms(self.log_probs[self.mask], self.engine_log_probs[self.mask])
        return {name: term.mean().item() for name, term in terms.items()}


@dataclass(frozen=True)
class Collector:
    context: Context
    engine: Engine
    policy: Policy
    reference: Reference | None
    rewards: Rewards
    generation: GenerationSpec
    value_head: Callable[[Tensor], Tensor] | None = None
    """Gives values from the policy's own hidden states."""
    value_model: Callable[[Sequence[Tokens]], list[Tensor]] | None = None
    """Gives each text's values in a pass of its own."""

    def calibrate(self, prompts: PromptStream, seed: int) -> None:
        """Measure rewards that are to be normalised, on replies of their own so that no other setting changes that."""
        if self.rewards.lacks_statistics:
            context, batch = self.context, prompts.take(0, _CALIBRATION_EPISODES)
            seeds = batch.seeds((seed, Stream.CALIBRATION, 0))
            chunks = sample_locally(context, self.policy, self.generation, batch.tokens, seeds)
            sampled = gather_replies(context, self.policy.renderer, batch, self.generation, chunks, [])
            self.rewards.score(sampled.replies, calibrate=True)

    def collect(self, prompts: PromptBatch, seed: tuple[int, Stream, int], *, as_drawn: bool = False) -> Rollout:
        """For the step with which `seed` ends, from the weights that the step before it left.

        The rewards work on each chunk of replies while the next is sampled, and while the other networks run.
        `as_drawn` keeps the engine's log-probs, exact or not, for a caller that gets the trainer's in its update.
        """
        context, engine = self.context, self.engine
        as_drawn |= engine.exact
        engine.update(self.policy, version=seed[-1] - 1)
        with self.rewards.scoring(group_size=prompts.group_size) as scoring:
            chunks = engine.sample(prompts.tokens, prompts.seeds(seed))
            sampled = gather_replies(context, self.policy.renderer, prompts, self.generation, chunks, [scoring])
            texts = sampled.texts
            drawn = _padded([torch.column_stack([s.log_probs, s.entropy, s.values]) for s in sampled.samples])
            # Where the engine's rounding differs, it would move the first update's ratios away from 1.
            log_probs, entropy, values = (drawn if as_drawn else self._training_forward(texts)).unbind(2)
            if self.value_model:
                values = _padded(self.value_model(texts))
            reference_log_probs = None
            if self.reference:
                reference_log_probs = _padded(self.reference.log_probs(context, texts, self.generation.temperature))
            scores = scoring.result()
        mask = _padded([torch.ones(text.reply_length, dtype=torch.bool) for text in texts])
        engine_log_probs = None if as_drawn else drawn[:, :, 0]
        rollout = Rollout(sampled, scores, mask, log_probs, reference_log_probs, entropy, values, engine_log_probs)
        self.watch_gap(rollout.gap_metrics())
        return rollout

    def _training_forward(self, texts: Sequence[Tokens]) -> Tensor:
        """Log-probs, entropy and values: [episodes, tokens, 3]."""

        def compute(batch: list[int]) -> Sequence[Tensor]:
            chosen = [texts[index] for index in batch]
            tokens = self.policy.reply_tokens(chosen, temperature=self.generation.temperature, entropy=True)
            assert tokens.entropy is not None
            values = self.value_head(tokens.hidden) if self.value_head else torch.zeros_like(tokens.log_probs)
            return torch.column_stack([tokens.log_probs, tokens.entropy, values]).split(tokens.lengths)

        return _padded(self.context.map(self.policy, [[text] for text in texts], compute))

    def watch_gap(self, metrics: dict[str, float]) -> None:
        if (capped := metrics.get("capped_fraction", 0.0)) > _MOST_CAPPED:
            self.context.report.warn_once(
                "log_prob_gap",
                f"The engine's log-probs are {metrics['log_prob_gap']:.3g} nats a token from the trainer's, and for "
                f"{capped:.0%} of tokens that is too far to be corrected in full. Raise `generation.temperature`, or "
                "try another `model.dtype`.",
                **{name: metrics[name] for name in GAP_METRICS},
            )
