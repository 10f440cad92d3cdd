"""Feedback."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request

from prefloop.jobs.feedback import queries, removal
from prefloop.serving.access import Role
from prefloop.spec.feedback import Collection, FeedbackPost, FeedbackRow
from prefloop.spec.records import Page
from prefloop_api.dependencies import After, CurrentStore, IdempotencyKey, Limit

router = APIRouter(prefix="/v1", tags=["feedback"])


def required_role(method: str, path: str) -> Role | None:
    return Role.RATE if method == "POST" and re.fullmatch(r"/v1/feedback/[^/]+", path) else None


@router.post("/feedback/{collection}", status_code=201)
async def post_feedback(
    request: Request, collection: str, body: FeedbackPost, key: IdempotencyKey = None
) -> FeedbackRow:
    """Add a pair or a thumb, of at most 1 MiB. The first row makes the collection, which then holds that kind."""
    return await request.app.state.posting.post(collection, body, key)


@router.get("/feedback")
def list_collections(
    store: CurrentStore,
    after: Annotated[str | None, Query(max_length=200, description="The last `name` of the previous page.")] = None,
    limit: Limit = 50,
) -> Page[Collection]:
    """By name, with their counts."""
    return queries.list_collections(store, after=after, limit=limit)


@router.get("/feedback/{collection}")
def list_feedback(
    store: CurrentStore,
    collection: str,
    line: Annotated[int | None, Query(ge=1, le=10**15, description="Only the row with this `line`.")] = None,
    after: After = None,
    limit: Limit = 50,
    newest_first: bool = False,
) -> Page[FeedbackRow]:
    """Without those that were taken back. Oldest first, unless `newest_first` is set."""
    return queries.list_rows(store, collection, after=after, line=line, limit=limit, newest_first=newest_first)


@router.delete("/feedback/{collection}/{row_id}", status_code=204)
def take_back_feedback(store: CurrentStore, collection: str, row_id: str) -> None:
    """Later snapshots lack the row, and a retry of its post does not bring it back. Earlier snapshots keep it."""
    removal.take_back(store, collection, row_id)


@router.delete("/feedback/{collection}", status_code=204)
def delete_collection(store: CurrentStore, collection: str) -> None:
    """Delete all its rows, and forget their idempotency keys. Its snapshots stay."""
    removal.delete_collection(store, collection)
