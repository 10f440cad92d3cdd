"""What a caller sees of a job. A chat tool's webhook URL is a key to its channel, so only the admin sees it whole."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from prefloop.logs import REDACTED
from prefloop.serving.access import Role, caller_role
from prefloop.spec.records import Job

_AFTER_THE_HOST = re.compile(r"(?<=://)([^/?]+)[/?].+")


def _without_webhook_path(job: Job) -> Job:
    if not (notify := job.spec.get("notify")):
        return job
    url = _AFTER_THE_HOST.sub(rf"\1/{REDACTED}", notify["url"])
    return job.model_copy(update={"spec": job.spec | {"notify": notify | {"url": url}}})


async def _seen_by_caller(request: Request) -> Callable[[Job], Job]:
    return (lambda job: job) if caller_role(request) is Role.ADMIN else _without_webhook_path


SeenByCaller = Annotated[Callable[[Job], Job], Depends(_seen_by_caller)]
