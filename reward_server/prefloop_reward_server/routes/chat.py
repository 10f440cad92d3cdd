"""OpenAI's chat route."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.exceptions import HTTPException
from starlette.types import Message, Send

from prefloop.errors import PrefloopError
from prefloop.serving.errors import handle_error
from prefloop.spec.chat import ChatCompletion, ChatRequest
from prefloop_reward_server.chat.service import ChatService
from prefloop_reward_server.routes.caller import OVERLOADED, is_restricted, service_of, unless_abandoned

if TYPE_CHECKING:
    from prefloop_reward_server.chat.completion import Completion

logger = logging.getLogger(__name__)

_STREAMED: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
_STALLED_SECONDS = 60


class _OpenAiRoute(APIRoute):
    """OpenAI's clients expect 400 where the other routes answer 422."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def answer_or_refuse(request: Request) -> Response:
            try:
                return await answer(request)
            except (PrefloopError, RequestValidationError, HTTPException) as error:
                response = await handle_error(request, error)
                response.status_code = 400 if response.status_code == 422 else response.status_code
                return response

        return answer_or_refuse


class _Stream(EventSourceResponse):
    """It drops a client that has stopped reading, which would keep its models and its places in the queue for good."""

    async def stream_response(self, send: Send) -> None:
        async def send_unless_stalled(message: Message) -> None:
            async with asyncio.timeout(_STALLED_SECONDS):
                await send(message)

        with suppress(TimeoutError):
            await super().stream_response(send_unless_stalled)


router = APIRouter(prefix="/v1", tags=["chat"], responses=OVERLOADED, route_class=_OpenAiRoute)


async def _until_answered() -> AsyncIterator[AsyncExitStack]:
    """Closed after the last byte of the response, or when the client has left, even if a stream never began."""
    async with AsyncExitStack() as held:
        yield held


@router.post("/chat/completions", response_model=ChatCompletion, responses=_STREAMED)
async def chat(
    body: ChatRequest, request: Request, held: Annotated[AsyncExitStack, Depends(_until_answered)]
) -> ChatCompletion | Response:
    """Sample a published policy's replies, by OpenAI's protocol. `best_of` lets a reward model choose among them."""
    service: ChatService = request.app.state.chat
    starting = held.enter_async_context(service.complete(body, restricted=is_restricted(request)))
    completion = await unless_abandoned(request, starting)
    if not body.stream:
        return await unless_abandoned(request, completion.whole())
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return _Stream(_events(request, completion), headers=headers)


async def _events(request: Request, completion: "Completion") -> AsyncIterator[bytes]:
    """The status has been sent, so a failure is the last event, with the body that it would have had."""
    try:
        async for chunk in completion.chunks():
            # As ASCII, since some clients also end a line at U+2028 and its like.
            yield format_sse_event(data_str=json.dumps(chunk.model_dump())) if chunk else KEEPALIVE_COMMENT
    except Exception as error:
        if not isinstance(error, PrefloopError):
            logger.exception("A stream failed")
        yield format_sse_event(data_str=bytes((await handle_error(request, error)).body).decode())
    except BaseException:  # cancelled or closed
        service_of(request).metrics.abandoned.inc()
        raise
    else:
        yield format_sse_event(data_str="[DONE]")
