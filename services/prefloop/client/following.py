"""Following a job until it ends."""

import codecs
import time
from collections.abc import Iterator
from dataclasses import dataclass

from prefloop.client.transport import NoAnswer, Transport, path
from prefloop.errors import PrefloopError
from prefloop.spec.records import ENDED, Job, JobEvent, Page

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 600


class JobFailed(PrefloopError):
    """The job that was waited for failed or was cancelled. `job` is its record."""

    def __init__(self, job: Job) -> None:
        if job.error:
            super().__init__(f"{job.id} failed: {job.error.message}", param=job.error.param, code=job.error.code)
        else:
            super().__init__(f"{job.id} was cancelled.", code="cancelled")
        self.job = job


@dataclass(frozen=True)
class Update:
    job: Job
    events: list[JobEvent]
    """Those since the previous update."""
    outage: str | None = None
    """Why the API cannot be reached just now. `job` is then as it was last seen."""


def read_update(transport: Transport, job_id: str, after: int) -> Update:
    # The job first: one that has ended has written its last event, so none can be missed.
    job = transport.call("GET", path("jobs", job_id), Job)
    events: list[JobEvent] = []
    while True:
        params = {"after": events[-1].id if events else after, "limit": 1000}
        page = transport.call("GET", path("jobs", job_id, "events"), Page[JobEvent], params=params)
        events += page.data
        if not page.has_more:
            return Update(job, events)


def follow_job(
    transport: Transport, job_id: str, *, after: int = 0, timeout_seconds: float | None = None
) -> Iterator[Update]:
    """A job outlives a restart of the API, and so does this."""
    update = read_update(transport, job_id, after)
    started = answered = time.monotonic()
    while True:
        yield update
        if update.job.status in ENDED:
            return
        if timeout_seconds is not None and time.monotonic() - started >= timeout_seconds:
            raise TimeoutError(f"{job_id} is still {update.job.status} after {timeout_seconds:g} seconds. It goes on.")
        after = update.events[-1].id if update.events else after
        time.sleep(_POLL_SECONDS)
        try:
            update, answered = read_update(transport, job_id, after), time.monotonic()
        except NoAnswer as error:
            if time.monotonic() - answered > _OUTAGE_SECONDS:
                raise
            update = Update(update.job, [], error.message)


def follow_log(transport: Transport, job_id: str, node: int, *, to_the_end: bool) -> Iterator[str]:
    """The log so far and, if `to_the_end`, what is added until the job ends."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a piece may end inside a character
    offset = "0"
    for update in follow_job(transport, job_id) if to_the_end else [None]:
        if update is None or update.outage is None:
            response = transport.send("GET", path("jobs", job_id, "logs"), params={"offset": offset, "node": node})
            offset = response.headers["X-Next-Offset"]
            if text := decoder.decode(response.content):
                yield text
