"""Aliases, as the API takes and serves them."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from prefloop.spec.base import Count, Described, Strict

MoveCause = Literal["manual", "promotion", "rollback", "removal"]


class AliasMove(Described):
    version: int | None
    """Null where the alias was removed."""
    previous: int | None
    cause: MoveCause
    reason: str | None
    """The caller's own words, or the gate's."""
    job_id: str | None
    """The job that promoted its version."""
    created_at: datetime


class Alias(Described):
    name: str
    alias: str
    version: int
    history: list[AliasMove]
    """Newest first."""

    @property
    def model(self) -> str:
        return f"{self.name}@{self.version}"


class RollbackRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    reason: str | None = Field(None, max_length=2000)
    """Kept in the alias's history."""


class AliasRequest(RollbackRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 2}]})

    version: Count = Field(strict=True)
