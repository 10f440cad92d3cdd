"""The spec of a `kto` job."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Strict
from prefloop.spec.jobs import PolicyJob


class KtoOptions(Strict):
    beta: float = Field(0.1, gt=0)
    """How quickly the value of a completion saturates as the policy leaves the reference."""
    desirable_weight: float | None = Field(None, gt=0)
    """The weight of desirable rows. With both weights left out, the rarer class is raised until the two weigh the same
    in all. With only one given, the other is 1."""
    undesirable_weight: float | None = Field(None, gt=0)
    """The weight of undesirable rows, with the same default."""


class KtoJob(PolicyJob):
    kind: Literal["kto"]
    """Tune a policy with KTO on labelled completions, or on pairs."""
    kto: KtoOptions = Field(default_factory=KtoOptions)
    """The loss."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=1e-6)
        return self
