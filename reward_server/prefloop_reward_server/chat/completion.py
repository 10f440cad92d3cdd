"""One request's replies, from sampled tokens to OpenAI's chunks. An answer that is not streamed is their sum."""

import asyncio
import json
import secrets
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from prefloop.errors import PrefloopError
from prefloop.modeling.sampling.requests import Progress, Request
from prefloop.rendering.tokens import Tokens
from prefloop.spec.chat import (
    AssistantMessage,
    BestOfResult,
    ChatChunk,
    ChatCompletion,
    ChatRequest,
    ChatUsage,
    Choice,
    ChunkChoice,
    Delta,
    FinishReason,
    FunctionCall,
    ToolCall,
)
from prefloop.spec.rows import Message
from prefloop.spec.scoring import ScoreResponse
from prefloop_reward_server.chat.sampling import News, Order
from prefloop_reward_server.chat.streaming import MessageStream, Piece
from prefloop_reward_server.loaded import LoadedPolicy

Judge = Callable[[Sequence[Message]], Awaitable[ScoreResponse]]

_QUIET_SECONDS = 15


class _Reply:
    def __init__(self, index: int, stream: MessageStream) -> None:
        self.index = index
        self.stream = stream
        self.tokens = 0
        self.finish_reason: FinishReason | None = None
        self._calls: list[ToolCall] = []

    def advance(self, progress: Progress) -> list[ChunkChoice]:
        self.tokens += len(progress.new_ids)
        piece = self.stream.add(progress.new_ids)
        if progress.sample is not None:
            piece += self.stream.end()
            self._calls = list(map(_tool_call, self.stream.message().tool_calls or ()))
            self.finish_reason = "length" if not progress.sample.finished else "tool_calls" if self._calls else "stop"
        return self.deltas(piece, self.index)

    def deltas(self, piece: Piece, index: int, score: float | None = None) -> list[ChunkChoice]:
        calls = [call.model_copy(update={"index": place}) for place, call in enumerate(self._calls)]
        parts = {"reasoning_content": piece.reasoning, "content": piece.content, "tool_calls": calls}
        deltas = [Delta.model_validate({name: part}) for name, part in parts.items() if part]
        choices = [ChunkChoice(index=index, delta=delta) for delta in deltas]
        if self.finish_reason:
            choices.append(ChunkChoice(index=index, delta=Delta(), finish_reason=self.finish_reason, score=score))
        return choices

    def choice(self, index: int, score: float | None) -> Choice:
        assert self.finish_reason is not None
        whole = self.stream.whole()
        message = AssistantMessage(
            content=whole.content or (None if self._calls else ""),
            reasoning_content=whole.reasoning or None,
            tool_calls=self._calls or None,
        )
        return Choice(index=index, message=message, finish_reason=self.finish_reason, score=score)


def _tool_call(call: dict[str, Any]) -> ToolCall:
    name, arguments = call["function"]["name"], json.dumps(call["function"]["arguments"], ensure_ascii=False)
    # Mistral's templates take an id back only if it is nine letters and digits.
    return ToolCall(id=uuid.uuid4().hex[:9], function=FunctionCall(name=name, arguments=arguments))


class Completion:
    """Sampling starts at once, and goes on until the replies end or `abandon` is called. For the event loop only."""

    def __init__(
        self, model: LoadedPolicy, request: ChatRequest, prompt: Tokens, max_tokens: int, judge: Judge | None
    ) -> None:
        self._request, self._prompt, self._judge = request, prompt, judge
        self._head: dict[str, Any] = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = model.name
        seed = secrets.randbits(64) if request.seed is None else request.seed % 2**64
        stop = tuple(request.stop)
        self._replies = {
            Request(prompt, (index, seed), max_tokens, request.temperature, stop, request.top_p): _Reply(
                index, MessageStream(model.parser, prompt.ids, stop, request.tools)
            )
            for index in range(request.sampled_replies)
        }
        self._loop = asyncio.get_running_loop()
        self._arrived: asyncio.Queue[News] = asyncio.Queue()
        self._order = Order(model.network, list(self._replies), self._deliver)
        self._sampler = model.sampler
        self._sampler.submit(self._order)

    def abandon(self) -> None:
        self._sampler.abandon(self._order)

    async def whole(self) -> ChatCompletion:
        async for _ in self._sample():
            pass
        chosen, best_of = await self._choose()
        choices = [reply.choice(index, score) for index, (reply, score) in enumerate(chosen)]
        return ChatCompletion(**self._head, choices=choices, usage=self._usage(), best_of=best_of)

    async def chunks(self) -> AsyncIterator[ChatChunk | None]:
        """None stands for a while in which there was nothing to send."""
        for index in range(self._request.n):
            yield ChatChunk(**self._head, choices=[ChunkChoice(index=index, delta=Delta(role="assistant", content=""))])
        sent = time.monotonic()
        async for choices in self._sample():
            for choice in [] if self._judge else choices:
                yield ChatChunk(**self._head, choices=[choice])
                sent = time.monotonic()
            if time.monotonic() - sent >= _QUIET_SECONDS:
                yield None
                sent = time.monotonic()
        if self._judge:
            chosen, best_of = await self._choose()
            for index, (reply, score) in enumerate(chosen):
                for choice in reply.deltas(reply.stream.whole(), index, score):
                    yield ChatChunk(**self._head, choices=[choice], best_of=best_of if choice.finish_reason else None)
        if self._request.stream_options.include_usage:
            yield ChatChunk(**self._head, choices=[], usage=self._usage())

    def _deliver(self, news: News) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._arrived.put_nowait, news)

    async def _sample(self) -> AsyncIterator[list[ChunkChoice]]:
        unfinished = len(self._replies)
        while unfinished:
            await asyncio.sleep(0)  # a queue that is full never waits, and scoring shares this loop
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    news = await self._arrived.get()
            except TimeoutError:
                yield []
                continue
            if isinstance(news, PrefloopError):
                raise news
            unfinished -= news.sample is not None
            yield self._replies[news.request].advance(news)

    async def _choose(self) -> tuple[list[tuple[_Reply, float | None]], BestOfResult | None]:
        replies = list(self._replies.values())
        if self._judge is None:
            return [(reply, None) for reply in replies], None
        scored = await self._judge([reply.stream.message() for reply in replies])
        ranked = sorted(zip(replies, scored.scores, strict=True), key=lambda pair: -pair[1])
        result = BestOfResult(reward=scored.model, scores=[score for _, score in ranked], usage=scored.usage)
        return list(ranked[: self._request.n]), result

    def _usage(self) -> ChatUsage:
        read, written = len(self._prompt.ids), sum(reply.tokens for reply in self._replies.values())
        return ChatUsage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
