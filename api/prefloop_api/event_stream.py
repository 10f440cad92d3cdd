"""A job's events as Server-Sent Events."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator

from fastapi.concurrency import run_in_threadpool

from prefloop.errors import NotFound, Unavailable
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.store import Store
from prefloop.spec.records import ENDED

_POLL_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 15


async def stream_events(store: Store, job_id: str, after: int, draining: threading.Event) -> AsyncIterator[str]:
    """Each event as a message with its id, a `job` message when the job changes, and `end` once it has ended.

    If the server stops or the database is lost, the stream just closes: the client comes back with Last-Event-ID.
    """
    last_job, last_sent = None, time.monotonic()
    while not draining.is_set():
        try:
            # The job first: one that has ended has written its last event, so none can be missed.
            job = await run_in_threadpool(get_job, store, job_id)
            page = await run_in_threadpool(list_events, store, job_id, after=after)
        except (NotFound, Unavailable):
            return
        for event in page.data:
            yield f"id: {event.id}\ndata: {event.model_dump_json()}\n\n"
            after = event.id
        if page.has_more:
            continue
        if job != last_job:
            yield f"event: job\ndata: {job.model_dump_json()}\n\n"
            last_job = job
        if job.status in ENDED:
            yield f'event: end\ndata: {{"status": "{job.status}"}}\n\n'
            return
        if time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            yield ": keep-alive\n\n"
            last_sent = time.monotonic()
        await asyncio.sleep(_POLL_SECONDS)
