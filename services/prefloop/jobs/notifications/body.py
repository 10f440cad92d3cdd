"""What a receiver gets: a Standard Webhooks payload, with a `text` for chat tools."""

import html
import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from prefloop.jobs.db.database import AnyRow
from prefloop.jobs.queue.outbox import notification_type
from prefloop.spec.records import JobEvent
from prefloop.terminal import clipped, plain

LONGEST_MESSAGE = 1500
LARGEST_DETAILS_BYTES = 8000

# Chat tools share no escape for these, so a space of no width goes after each.
_LIVE = re.compile(
    r"""(?<![a-z0-9])@ | @(?=channel|here|all|everyone)  # a mention, which bot@prod is not
    | :(?=//) | \](?=[(\[:])                             # a URL, and Markdown's links
    | (?<=\w)\.(?=[^\W\d_]{2}) | (?<=www)\.              # a host's bare name""",
    re.VERBOSE | re.IGNORECASE,
)


class Data(BaseModel):
    job_id: str
    name: str
    kind: str
    event_id: int
    attempt: int
    code: str
    message: str
    details: dict[str, Any] | None
    """The event's `data`. None if that is too large."""


class Body(BaseModel):
    type: str
    timestamp: datetime
    text: str
    data: Data


def notification_body(notification: AnyRow) -> Body:
    event = JobEvent.model_validate(notification.event)
    type_ = notification_type(event.level, event.code)
    assert type_ is not None
    said = event.message
    promotion = event.data.get("promotion") if type_ == "job.succeeded" else None
    if promotion and not promotion["moved"]:  # a move has its own notification
        said = f"{said} {promotion['message']}"
    heading = f"{notification.job_name} ({notification.job_id}), {type_.removeprefix('job.')}"
    data = Data(
        job_id=notification.job_id,
        name=notification.job_name,
        kind=notification.job_kind,
        event_id=event.id,
        attempt=event.attempt,
        code=event.code,
        message=clipped(event.message, LONGEST_MESSAGE),
        details=event.data if len(to_json(event.data)) <= LARGEST_DETAILS_BYTES else None,
    )
    return Body(type=type_, timestamp=event.created_at, text=chat_text(f"{heading}: {said}"), data=data)


def chat_text(text: str) -> str:
    """One line that calls nobody and links nowhere, since a message may quote a row."""
    line = clipped(plain(" ".join(text.split())), LONGEST_MESSAGE)
    return html.escape(_LIVE.sub("\\g<0>\u200b", line), quote=False)
