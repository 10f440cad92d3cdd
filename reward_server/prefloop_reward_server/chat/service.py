"""What the chat route does: find the models, admit the request, encode it, and start sampling."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, cast

from prefloop.errors import InvalidInput, PrefloopError
from prefloop.spec.chat import BestOf, ChatRequest
from prefloop.spec.rows import Message, as_completion
from prefloop.spec.scoring import ScoreResponse
from prefloop_reward_server.admission import Admission
from prefloop_reward_server.catalog import pinned_name
from prefloop_reward_server.chat.prompts import encode_prompt, reply_limit
from prefloop_reward_server.inputs import Pair, encode
from prefloop_reward_server.loaded import LoadedPolicy, LoadedScorer
from prefloop_reward_server.service import Query, ScoringService
from prefloop_reward_server.settings import RewardServerSettings

if TYPE_CHECKING:
    from prefloop_reward_server.chat.completion import Completion, Judge


class ChatService:
    """It shares scoring's models and devices. Its queue and its tokenising threads are its own, to fill."""

    def __init__(self, settings: RewardServerSettings, scoring: ScoringService) -> None:
        self._scoring = scoring
        self._admission = Admission(settings, settings.chat_queue_replies)
        # Fewer than there are processes that run templates, so that scoring always finds one free.
        self._encoders = ThreadPoolExecutor(2, thread_name_prefix="chat-encoder")
        scoring.metrics.waiting_replies.set_function(self._admission.waiting_inputs.total)

    @asynccontextmanager
    async def complete(self, request: ChatRequest, *, restricted: bool) -> AsyncIterator[Completion]:
        """All that can be refused is refused on entering. The models stay loaded inside, and leaving ends sampling."""
        source = await self._scoring.catalog.resolve_policy(request.model)
        if request.starting_model:
            source = await self._scoring.catalog.starting_model(source, restricted=restricted)
        asked = [Pair(request.messages, "", request.variables)] * request.sampled_replies
        async with AsyncExitStack() as held:
            held.enter_context(self._admission.admit(pinned_name(source), asked, "messages"))
            judge = await self._judge(request, request.best_of, held, restricted) if request.best_of else None
            model = cast(LoadedPolicy, await held.enter_async_context(self._scoring.pool.use(source, for_chat=True)))
            prompt = await asyncio.get_running_loop().run_in_executor(self._encoders, encode_prompt, model, request)
            from prefloop_reward_server.chat.completion import Completion  # it needs torch, as the load did

            completion = Completion(model, request, prompt, reply_limit(model, request, prompt), judge)
            held.callback(completion.abandon)
            self._scoring.metrics.prompt_tokens.inc(len(prompt.ids))
            yield completion

    def close(self) -> None:
        self._encoders.shutdown(wait=False, cancel_futures=True)

    async def _judge(self, request: ChatRequest, best_of: BestOf, held: AsyncExitStack, restricted: bool) -> Judge:
        with _about("best_of.reward"):
            source = await self._scoring.catalog.resolve(best_of.reward, restricted=restricted)
            reward = cast(LoadedScorer, await held.enter_async_context(self._scoring.pool.use(source, for_chat=True)))
        with _about("best_of.label"):
            column = reward.scorer.label_index(best_of.label)
        await self._require_readable(request, reward, truncate=best_of.truncate)
        return partial(self._score, request, reward, column)

    async def _require_readable(self, request: ChatRequest, reward: LoadedScorer, *, truncate: bool) -> None:
        renderer, asked = reward.scorer.renderer, [Pair(request.messages, "", request.variables)]
        work = partial(encode, renderer, asked, field="best_of", start=0, truncate=True)
        with _about("messages", f"The reward model {reward.name} cannot read them. "):
            (text,), _ = await asyncio.get_running_loop().run_in_executor(self._encoders, work)
        if text.cut and not truncate:
            raise InvalidInput(
                f"messages: They have {len(text.ids) + text.cut:,} tokens for {reward.name}, which reads at most "
                f"{renderer.max_length:,}. Shorten them, or set `best_of.truncate` to true.",
                param="messages",
                code="context_length_exceeded",
            )

    async def _score(
        self, request: ChatRequest, reward: LoadedScorer, column: int, replies: Sequence[Message]
    ) -> ScoreResponse:
        """As a job's reward reads them by default: without their reasoning, and cut where they are too long."""
        answers = [as_completion([reply.model_copy(update={"reasoning_content": None})]) for reply in replies]
        inputs = [Pair(request.messages, answer, request.variables) for answer in answers]
        query = Query(reward.name, inputs, "best_of", restricted=True, truncate=True)
        result = await self._scoring.run(reward, query, behind=self._encoders)
        return ScoreResponse(model=result.model, scores=[row[column] for row in result.logits], usage=result.usage)


@contextmanager
def _about(field: str, lead: str = "") -> Iterator[None]:
    """Scoring's errors name the fields of a score request."""
    try:
        yield
    except PrefloopError as error:
        cause = re.sub(r"^[\w.]+: ", "", error.message)
        renamed = PrefloopError(f"{field}: {lead}{cause}", param=field, code=error.code)
        renamed.status = error.status  # a new error, since all who wait for one load get the same
        raise renamed from error
