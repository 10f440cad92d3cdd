"""A job's events as Server-Sent Events."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Callable

from fastapi.concurrency import run_in_threadpool
from fastapi.sse import format_sse_event

from prefloop.errors import NotFound, Unavailable
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.store import Store
from prefloop.spec.records import ENDED, Job

_POLL_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 15


async def stream_events(
    store: Store, job_id: str, after: int, draining: threading.Event, seen: Callable[[Job], Job]
) -> AsyncIterator[bytes]:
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
            yield format_sse_event(id=str(event.id), data_str=event.model_dump_json())
            after = event.id
        if page.has_more:
            continue
        if job != last_job:
            yield format_sse_event(event="job", data_str=seen(job).model_dump_json())
            last_job = job
        if job.status in ENDED:
            yield format_sse_event(event="end", data_str=json.dumps({"status": job.status}))
            return
        if time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            yield format_sse_event(comment="keep-alive")
            last_sent = time.monotonic()
        await asyncio.sleep(_POLL_SECONDS)
