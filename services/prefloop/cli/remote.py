"""What the commands that call a server share."""

from typing import Annotated

import typer

from prefloop.client import Client, RewardClient
from prefloop.client.transport import ClientSettings

Limit = Annotated[int, typer.Option(min=0, help="The most to show; 0 shows all.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def connect() -> Client:
    # Someone at a terminal would rather hear soon that the server is down.
    return Client(retries=2)


def connect_rewards(*, retries: int, timeout_seconds: float = 600) -> RewardClient:
    settings = ClientSettings()
    url = settings.reward_url
    return RewardClient(url, settings.key_for(url), timeout_seconds=timeout_seconds, retries=retries)


def confirm_deletion(what: str, yes: bool) -> None:
    if not yes:
        typer.confirm(f"Delete {what}?", abort=True, err=True)
