"""Lists for release 1's client, which refuses a whole page of jobs for one of a kind that it does not know.

That client sends no name of its own, so it is known by httpx's default headers. Later clients name themselves.
"""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request, Response

from prefloop.spec.records import Job, Page

KNOWN_KINDS = ("reward_model", "ppo", "kto", "evaluate")

_JOBS_READ_AT_ONCE = 200


async def _is_its_client(request: Request, response: Response) -> bool:
    response.headers["Vary"] = "User-Agent, Accept"
    headers = request.headers
    return headers.get("user-agent", "").startswith("python-httpx/") and headers.get("accept") == "*/*"


FromRelease1 = Annotated[bool, Depends(_is_its_client)]


def known_jobs(read_page: Callable[..., Page[Job]], after: str | None, limit: int) -> Page[Job]:
    """Later kinds are left out, not renamed: a program that tidies up its KTO jobs must not find others among them.

    The page is filled, since the client goes on from the last job that it has been given.
    """
    jobs: list[Job] = []
    while True:
        page = read_page(after=after, limit=max(limit, _JOBS_READ_AT_ONCE))
        jobs += [job for job in page.data if job.kind in KNOWN_KINDS]
        if len(jobs) > limit or not page.has_more:
            return Page(data=jobs[:limit], has_more=len(jobs) > limit)
        after = page.data[-1].id
