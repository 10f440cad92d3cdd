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
    rollback_version: int | None = None
    """Where the next rollback goes, unless that version has been deleted. Null where there is none before."""

    @property
    def model(self) -> str:
        return f"{self.name}@{self.version}"


class _MoveRequest(Strict):
    reason: str | None = Field(None, max_length=2000)
    """Kept in the alias's history."""


class RollbackRequest(_MoveRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    version: Count | None = Field(None, strict=True)
    """Refuse the rollback unless it goes to this version, so that it can be sent again safely."""


class AliasRequest(_MoveRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 2}]})

    version: Count = Field(strict=True)
