"""The spec of a `reward_model` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Strict
from prefloop.spec.jobs import TrainingJob


class RewardModelOptions(Strict):
    margin: float = 0.0
    """The score gap that a pair should exceed, for rows without a `margin` of their own."""
    center_coef: float = Field(0.0, ge=0)
    """The weight of the penalty (chosen + rejected)², which keeps the scores of pairs near 0."""


class RewardModelJob(TrainingJob):
    kind: Literal["reward_model"]
    """Train a reward model on pairs, with the Bradley-Terry loss, or on labels, with the logistic loss."""
    reward_model: RewardModelOptions = Field(default_factory=RewardModelOptions)
    """The loss."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=1e-4, full_rate=2e-5, batch_size=48, rows_per_prompt=6)
        return self
