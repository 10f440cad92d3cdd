"""The spec of an `sft` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Strict
from prefloop.spec.jobs import PolicyJob, TrainedTurns


class SftOptions(Strict):
    train_on: Literal["assistant", "last"] = "assistant"
    """Which turns of a conversation count: every one of the assistant's, or only its last."""


class SftJob(PolicyJob):
    kind: Literal["sft"]
    """Tune a policy to write good replies: those of conversations, the chosen side of pairs, or desirable ones."""
    sft: SftOptions = Field(default_factory=SftOptions)
    """The loss."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=2e-4, full_rate=2e-5)
        return self

    def trained_turns(self) -> TrainedTurns:
        return self.sft.train_on
