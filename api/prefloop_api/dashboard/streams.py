"""The dashboard's calls to the reward server that take long. Each answers in JSON lines, and ends with its reader."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from prefloop.client.audit import AuditTally, audit_caveats
from prefloop.client.scoring import RewardClient
from prefloop.errors import Forbidden, PrefloopError
from prefloop.jobs.registry.datasets import get_dataset
from prefloop.jobs.registry.versions import get_version
from prefloop.jobs.store import Store
from prefloop.serving.access import Role, caller_role
from prefloop.spec.audit import AuditRequest
from prefloop.spec.base import Strict
from prefloop.spec.chat import ChatMessage
from prefloop.spec.model import ModelName
from prefloop.spec.rows import TemplateInputs
from prefloop.storage.datasets import open_dataset
from prefloop_api.audit import audit_page
from prefloop_api.dependencies import CurrentStore
from prefloop_api.reward_key import explaining_refused_key

Lines = Generator[dict[str, Any], None, None]

_REPORT_EVERY_SECONDS = 1

router = APIRouter(prefix="/dashboard", include_in_schema=False)


def _until_answered() -> Iterator[ExitStack]:
    """Closed after the last line, or when the browser has left."""
    with ExitStack() as held:
        yield held


Held = Annotated[ExitStack, Depends(_until_answered)]


class ChatTrial(Strict, TemplateInputs):
    messages: list[ChatMessage] = Field(min_length=1)
    max_tokens: int | None = None
    temperature: float | None = None
    starting_model: bool | None = None


class WholeAudit(Strict):
    model: ModelName
    limit: int = Field(100, ge=1, le=1000)
    """The most rows to list."""


@router.post("/chat/{model}")
def chat(request: Request, store: CurrentStore, held: Held, model: str, body: ChatTrial) -> StreamingResponse:
    """Each line is a piece of one reply. The API has the admin key, so it passes on only a published version's name."""
    if body.starting_model and caller_role(request) < Role.ADMIN:
        raise Forbidden("Only the admin key chats with a starting model that is not published.")
    return _streamed(held, _reply(request.app.state.rewards, get_version(store, model).id, body))


@router.post("/audit/{dataset_id}")
def audit(request: Request, store: CurrentStore, held: Held, dataset_id: str, body: WholeAudit) -> StreamingResponse:
    """Each line is the audit of the rows so far, so that one which is stopped has a result too."""
    return _streamed(held, _audit(store, request.app.state.rewards, dataset_id, body))


def _reply(rewards: RewardClient, model: str, trial: ChatTrial) -> Lines:
    options = trial.model_dump(exclude={"messages"})
    with explaining_refused_key(), closing(rewards.stream_chat(model, trial.messages, **options)) as chunks:
        for chunk in chunks:
            for choice in chunk.choices:
                yield choice.delta.model_dump() | {"finish_reason": choice.finish_reason}


def _audit(store: Store, rewards: RewardClient, dataset_id: str, asked: WholeAudit) -> Lines:
    dataset = open_dataset(store.storage, get_dataset(store, dataset_id).id)
    tally, request, due = AuditTally(asked.limit), AuditRequest(model=asked.model), 0.0
    while True:
        page = audit_page(store, rewards, dataset, request)
        tally.add(page)
        request = AuditRequest(model=page.model, after=request.after + len(page.data))
        if not page.has_more or time.monotonic() >= due:
            found = tally.result()
            yield {"audit": found.model_dump(mode="json"), "caveats": list(audit_caveats(found)), "rows": page.rows}
            due = time.monotonic() + _REPORT_EVERY_SECONDS
        if not page.has_more:
            return


def _streamed(held: ExitStack, lines: Lines) -> StreamingResponse:
    """A refusal before the first line has its own status. The last line says how it ended, since any can be cut off."""
    first = next(held.enter_context(closing(lines)))

    def written() -> Iterator[str]:
        try:
            yield from (f"{json.dumps(line)}\n" for line in chain([first], lines, [{"end": True}]))
        except PrefloopError as error:
            yield f"{json.dumps({'error': {'code': error.code, 'message': error.message, 'status': error.status}})}\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(written(), media_type="application/jsonl", headers=headers)
