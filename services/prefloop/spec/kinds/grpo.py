"""The spec of a `grpo` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Count, Strict, field_error
from prefloop.spec.jobs import RolloutJob

Scale = Literal["group", "batch", "none"]

_MOST_EPISODES = 1_000_000
_FROM_TRL = {
    "beta": "grpo.kl_coef",
    "epsilon": "grpo.clip_range",
    "epsilon_high": "grpo.clip_high",
    "mask_truncated_completions": "grpo.drop_unfinished",
    "max_completion_length": "generation.max_new_tokens",
    "num_generations": "grpo.group_size",
    "num_generations_eval": "grpo.pass_k",
    "num_iterations": "grpo.epochs",
    "scale_rewards": "grpo.scale",
    "steps_per_generation": "grpo.minibatch_size",
    "temperature": "generation.temperature",
    "use_vllm": "generation.engine",
}


class GrpoOptions(Strict):
    group_size: int = Field(8, ge=2, le=1024)
    """Replies to each prompt. A step has `train.batch_size` such groups."""
    scale: Scale = "group"
    """Divide advantages by the deviation of the rewards in their `group`, or in the whole `batch`, or by `none`."""
    kl_coef: float = Field(0.0, ge=0)
    """The weight of the KL from the starting policy in each token's loss. At 0, training needs no reference."""
    clip_range: float = Field(0.2, gt=0, le=10)
    """A worse reply's token earns nothing for a probability ratio below 1 - this."""
    clip_high: float = Field(0.28, gt=0, le=10)
    """A better reply's token earns nothing for a probability ratio above 1 + this."""
    drop_unfinished: bool = False
    """Leave replies that reach `max_new_tokens` out of the loss. Their rewards still count in their group's mean."""
    epochs: int = Field(1, ge=1, le=1000)
    """Passes over each rollout."""
    minibatch_size: Count | None = None
    """The most replies in one optimizer update, over all devices, in whole groups. Left out: the whole rollout."""
    pass_k: int | None = Field(None, ge=1, le=1024)
    """Replies to each held-out prompt: the k of pass@k. Left out: `group_size`."""
    pass_score: float | None = None
    """A reply passes where the first reward gives it at least this. Left out: 1 for a rule or a function, above 0.5
    for an LLM judge, the top label for a classifier, and above 0 for another model."""

    @property
    def evaluated_replies(self) -> int:
        return self.pass_k or self.group_size

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        if unknown == "loss_type":
            return "The loss is always TRL's `dapo`. Remove this."
        if unknown in _FROM_TRL:
            return f"That is TRL's name. Use `{_FROM_TRL[unknown]}`."
        return super()._remedy_for(unknown)

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        if self.minibatch_size is not None and self.minibatch_size % self.group_size:
            raise field_error(
                "minibatch_size", f"An update takes whole groups. Give a multiple of `group_size`, {self.group_size}."
            )
        return self


class GrpoJob(RolloutJob):
    kind: Literal["grpo"]
    """Tune a policy with GRPO, on how each reply scores beside the others to its prompt."""
    grpo: GrpoOptions = Field(default_factory=GrpoOptions)
    """The algorithm."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=1e-6, schedule="constant", batch_size=8)
        if self.train.batch_size * self.grpo.group_size > _MOST_EPISODES:
            raise field_error(
                "train.batch_size", f"A step has at most {_MOST_EPISODES:,} replies. Lower this or `grpo.group_size`."
            )
        return self

    @property
    def groups_per_update(self) -> int:
        size = self.grpo.minibatch_size
        return size // self.grpo.group_size if size else self.train.batch_size
