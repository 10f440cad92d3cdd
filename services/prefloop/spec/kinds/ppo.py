"""The spec of a `ppo` job."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Count, Strict, field_error
from prefloop.spec.jobs import RolloutJob
from prefloop.spec.model import ModelName


class PpoOptions(Strict):
    normalize_scores: bool = False
    """Standardise the combined score with the mean and deviation of all episodes so far."""
    score_clip: float | None = Field(None, gt=0)
    """Clip the score to ± this, after any normalisation."""
    missing_eos_penalty: float = Field(0.0, ge=0)
    """Subtracted, after clipping, from the score of a reply that reaches `max_new_tokens` unfinished."""
    kl_coef: float = Field(0.05, ge=0)
    """The weight of the per-token KL penalty against the starting policy. With `kl_target`, its first value."""
    kl_target: float | None = Field(None, gt=0)
    """Adapt the coefficient so that the KL approaches this many nats a reply. Left out: it stays fixed."""
    kl_horizon: Count = 2000
    """How slowly the coefficient adapts: over this many episodes it moves by at most about a fifth."""
    kl_limit: float | None = Field(None, gt=0)
    """End the run early, and publish as usual, once a rollout's KL is above this many nats a reply."""
    gamma: float = Field(1.0, ge=0, le=1)
    """The discount for each token."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """GAE's λ: 1 trusts only the rewards that followed, 0 only the critic's next value."""
    whiten_advantages: bool = True
    """Give each rollout's advantages mean 0 and deviation 1."""
    epochs: int = Field(2, ge=1, le=1000)
    """Passes over each rollout."""
    minibatch_size: Count = 16
    """The most episodes in one optimizer update, over all devices. A rollout is cut into equal parts."""
    clip_range: float = Field(0.2, gt=0, le=10)
    """PPO's ε: a token's probability ratio earns nothing beyond 1 ± this."""
    value_clip_range: float | None = Field(0.2, gt=0)
    """A value earns nothing for moving further than this from its value in the rollout. null turns that off."""
    value_coef: float = Field(0.1, gt=0)
    """The weight of the value loss."""
    entropy_coef: float = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    update_kl_limit: float | None = Field(None, gt=0)
    """Skip the rest of a rollout's updates once the policy is this many nats a token from the one that sampled it."""
    critic: ModelName | None = None
    """Train a separate critic that starts from this reward model, which must be a causal model with the policy's
    vocabulary. It is tuned as the policy is, with LoRA or fully. Left out: a value head on the policy."""
    critic_learning_rate: float | None = Field(None, gt=0, le=1)
    """The critic's peak rate. Left out: `train.learning_rate`, and for a value head, which starts from nothing,
    at least 1e-4."""
    critic_warmup_steps: int = Field(0, ge=0, le=1_000_000_000)
    """For this many first steps only the critic learns."""

    @model_validator(mode="after")
    def _check_adaptive_kl(self) -> Self:
        if self.kl_target is not None and self.kl_coef == 0:
            raise field_error("kl_coef", "A coefficient of 0 cannot adapt. Raise it, or remove `kl_target`.")
        return self


class PpoJob(RolloutJob):
    kind: Literal["ppo"]
    """Tune a policy with PPO against the reward server."""
    ppo: PpoOptions = Field(default_factory=PpoOptions)
    """The algorithm."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=3e-6, schedule="constant")
        if self.train.max_steps and self.ppo.critic_warmup_steps >= self.train.max_steps:
            raise field_error("ppo.critic_warmup_steps", "The policy would never learn. Keep this below `max_steps`.")
        if self.ppo.critic_learning_rate is None:
            self.ppo.critic_learning_rate = max(self.train.learning_rate, 0 if self.ppo.critic else 1e-4)
        return self

    def named_models(self) -> Iterator[tuple[str, str]]:
        yield from super().named_models()
        if self.ppo.critic:
            yield "ppo.critic", self.ppo.critic
