"""The spec of a toy kind, which makes a policy repeat the desirable completions."""

from typing import Literal

from pydantic import Field

from prefloop.spec.base import Strict
from prefloop.spec.jobs import PolicyJob


class ParrotOptions(Strict):
    scorn: float = Field(0.0, ge=0)
    """How hard undesirable completions are pushed down."""


class ParrotJob(PolicyJob):
    kind: Literal["parrot"]
    """Repeat what was liked."""
    parrot: ParrotOptions = Field(default_factory=ParrotOptions)
    """The loss."""
