"""The spec of a `dpo` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Strict, field_error
from prefloop.spec.jobs import PolicyJob


class DpoOptions(Strict):
    beta: float = Field(0.1, gt=0)
    """How closely the policy is held to the reference. `length_normalized` needs a larger one, such as 5."""
    loss: Literal["sigmoid", "ipo", "length_normalized"] = "sigmoid"
    """`sigmoid` is DPO's own. `length_normalized` is the same on each reply's mean log-ratio for a token, and `ipo`
    draws the gap between those means to 1 / (2 beta)."""
    label_smoothing: float = Field(0.0, ge=0, lt=0.5)
    """The share of pairs that are taken to be labelled the wrong way round. Not for `ipo`."""
    sft_weight: float = Field(0.0, ge=0)
    """The weight of a supervised loss on the chosen replies, which keeps their probability from falling."""

    @model_validator(mode="after")
    def _check_smoothing(self) -> Self:
        if self.label_smoothing and self.loss == "ipo":
            raise field_error("label_smoothing", "IPO has no labels to smooth. Remove this, or use another `loss`.")
        return self


class DpoJob(PolicyJob):
    kind: Literal["dpo"]
    """Tune a policy with DPO on pairs."""
    dpo: DpoOptions = Field(default_factory=DpoOptions)
    """The loss."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=1e-6)
        return self
