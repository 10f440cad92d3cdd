"""Aliases of published models."""

from typing import Annotated

from fastapi import APIRouter, Path

from prefloop.jobs.registry import aliases
from prefloop.spec.aliases import Alias, AliasRequest, RollbackRequest
from prefloop.spec.base import ALIAS_PATTERN, NAME_PATTERN
from prefloop_api.dependencies import CurrentStore

router = APIRouter(prefix="/v1/models/{name}/aliases/{alias}", tags=["models"])

BareName = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$", description="Without a version.", examples=["bot"])]
AliasName = Annotated[str, Path(pattern=f"^{ALIAS_PATTERN}$", examples=["prod"])]


@router.get("")
def get_alias(store: CurrentStore, name: BareName, alias: AliasName) -> Alias:
    """The version that `name@alias` means, and each move with its cause."""
    return aliases.get_alias(store, name, alias)


@router.put("")
def set_alias(store: CurrentStore, name: BareName, alias: AliasName, body: AliasRequest) -> Alias:
    """Make or move an alias. Running jobs keep the version that they pinned."""
    return aliases.set_alias(store, name, alias, body.version, body.reason)


@router.post("/rollback")
def roll_back(store: CurrentStore, name: BareName, alias: AliasName, body: RollbackRequest | None = None) -> Alias:
    """Back to the version before. Each call goes one further back."""
    body = body or RollbackRequest()
    return aliases.roll_back(store, name, alias, body.reason, body.version)


@router.delete("", status_code=204)
def remove_alias(store: CurrentStore, name: BareName, alias: AliasName) -> None:
    """Its version and its history stay. Refused while a queued job names it."""
    aliases.remove_alias(store, name, alias)
