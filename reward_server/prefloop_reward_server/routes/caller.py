"""What a route knows about the client on the other end."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from prefloop.serving.access import Role, caller_role
from prefloop.serving.errors import ErrorBody
from prefloop_reward_server.service import ScoringService

Result = TypeVar("Result")

OVERLOADED: dict[int | str, dict[str, Any]] = {
    503: {"model": ErrorBody, "description": "Overloaded. Try again after `Retry-After` seconds."}
}


def service_of(request: Request) -> ScoringService:
    return request.app.state.scoring


def is_restricted(request: Request) -> bool:
    """Only the admin key makes the server download or read a model that the operator has not listed."""
    return caller_role(request) < Role.ADMIN


async def unless_abandoned(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Cancel `work` if the client hangs up. A server otherwise runs a route to its end, whoever is left to answer."""
    working = asyncio.create_task(work)
    watching = asyncio.create_task(_hung_up(request))
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        service_of(request).metrics.abandoned.inc()
        raise ClientDisconnect
    finally:
        working.cancel()
        watching.cancel()


async def _hung_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
