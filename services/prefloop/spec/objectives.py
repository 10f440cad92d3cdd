"""The sections of a spec that belong to one job kind."""

from typing import Literal

from pydantic import Field

from prefloop.spec.base import Count, Strict


class RewardModelOptions(Strict):
    margin: float = 0.0
    """The score gap that a pair should exceed, for rows without a `margin` of their own."""
    center_coef: float = Field(0.0, ge=0)
    """The weight of the penalty (chosen + rejected)², which keeps scores near 0."""


class GenerationSpec(Strict):
    max_new_tokens: int = Field(64, ge=1, le=100_000)
    """The most tokens in a reply."""
    max_prompt_length: Count | None = None
    """The most tokens in a prompt; `data.long_rows` decides what happens to longer ones.
    Left out: `data.max_length` less `max_new_tokens`."""
    temperature: float = Field(1.0, ge=0.01, le=100)
    """The sampling temperature. PPO also computes its log-probs at this temperature."""
    system_prompt: str | None = Field(None, max_length=100_000)
    """Put before each prompt that has no system message."""

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        if unknown in {"top_k", "top_p", "min_p", "repetition_penalty"}:
            return (
                "Replies are sampled from the whole distribution, since cutting it biases the policy gradient "
                "and the KL estimate. Lower `temperature` instead."
            )
        return super()._remedy_for(unknown)


class KtoOptions(Strict):
    beta: float = Field(0.1, gt=0)
    """How quickly the value of a completion saturates as the policy leaves the reference."""
    desirable_weight: float | None = Field(None, gt=0)
    """The weight of desirable rows. With both weights left out, the rarer class is raised until the two weigh the same
    in all. With only one given, the other is 1."""
    undesirable_weight: float | None = Field(None, gt=0)
    """The weight of undesirable rows, with the same default."""


Combine = Literal["sum", "min"]
