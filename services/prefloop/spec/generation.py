"""The `generation` section of a spec."""

from pydantic import Field

from prefloop.spec.base import Count, Strict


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
