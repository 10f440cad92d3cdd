"""Parameters that many routes take."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from prefloop.jobs.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


CurrentStore = Annotated[Store, Depends(_store)]
After = Annotated[str | None, Query(max_length=200, description="The `id` of the last item of the previous page.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to return.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Any unique text. A request that repeats it gets the first one's result, and creates nothing.",
    ),
]
