"""Posts of feedback take turns, and those that have waited for one collection share a transaction.

So a crowd of them holds one thread, one connection and few commits, and a worker still gets to renew its lease.
"""

import asyncio
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool

from prefloop.errors import Unavailable
from prefloop.jobs.feedback.posts import store_posts
from prefloop.jobs.store import Store
from prefloop.spec.feedback import FeedbackPost, FeedbackRow

_POSTS_AT_ONCE = 50


@dataclass(eq=False)
class _Waiting:
    collection: str
    post: FeedbackPost
    key: str | None
    outcome: FeedbackRow | Exception | None = None


class Posting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = asyncio.Lock()
        self._waiting: list[_Waiting] = []

    async def post(self, collection: str, post: FeedbackPost, key: str | None) -> FeedbackRow:
        """Returns once the row is committed."""
        self._waiting.append(own := _Waiting(collection, post, key))
        async with self._turn:
            while own.outcome is None:
                await self._store_next(collection)
        if isinstance(own.outcome, Exception):
            raise own.outcome
        return own.outcome

    async def _store_next(self, collection: str) -> None:
        batch = [each for each in self._waiting if each.collection == collection][:_POSTS_AT_ONCE]
        for each in batch:
            self._waiting.remove(each)
            each.outcome = Unavailable("The server is stopping. Try again.")  # if this task is cancelled
        try:
            posts = [(each.post, each.key) for each in batch]
            outcomes = await run_in_threadpool(store_posts, self._store, collection, posts)
        except Exception as error:
            for each in batch:
                each.outcome = error
        else:
            for each, outcome in zip(batch, outcomes, strict=True):
                each.outcome = outcome
