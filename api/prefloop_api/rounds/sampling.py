"""Getting a batch's replies and scores from the reward server."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from prefloop.client.scoring import RewardClient
from prefloop.errors import InvalidInput, PrefloopError, TooLarge
from prefloop.jobs.rounds.batches import Batch, Draft, Side
from prefloop.spec.chat import ToolCall
from prefloop.spec.rounds import RoundRequest
from prefloop.spec.rows import Message, as_completion

_SIDES: tuple[Side, ...] = ("model", "baseline")
_ROW_FIELDS = ("messages", "tools", "chat_template_kwargs", "prompt", "responses")

# Calls a function on each draft, side by side.
MapDrafts = Callable[[Callable[[Draft], PrefloopError | None], list[Draft]], list[PrefloopError | None]]


def sample_batch(rewards: RewardClient, batch: Batch, map_drafts: MapDrafts) -> tuple[list[Draft], list[PrefloopError]]:
    """The drafts that are done, and what stopped the others. Models take turns, for a server with room for only one."""
    steps = [partial(_answer, rewards, batch.request, side) for side in _SIDES]
    if batch.request.reward_model:
        steps.append(partial(_score, rewards, batch.request.reward_model))
    drafts, errors = batch.drafts, list[PrefloopError]()
    for step in steps:
        outcomes = map_drafts(partial(_attempt, step), drafts)
        errors += filter(None, outcomes)
        drafts = [draft for draft, error in zip(drafts, outcomes, strict=True) if error is None]
    return drafts, errors


def _attempt(step: Callable[[Draft], None], draft: Draft) -> PrefloopError | None:
    """A refusal that concerns only this prompt is noted in its draft, and any other is returned."""
    try:
        if draft.error is None:
            step(draft)
    except PrefloopError as error:
        names_the_row = (error.param or "").startswith(_ROW_FIELDS) or error.code == "context_length_exceeded"
        if not (isinstance(error, TooLarge) or (isinstance(error, InvalidInput) and names_the_row)):
            return error
        draft.error = error.message
    return None


def _answer(rewards: RewardClient, request: RoundRequest, side: Side, draft: Draft) -> None:
    """Streamed, since on a CPU a whole reply can take longer than the client waits for an answer."""
    chunks = rewards.stream_chat(
        getattr(request, side),
        draft.row.prompt,
        tools=draft.row.tools,
        chat_template_kwargs=draft.row.chat_template_kwargs,
        # Under one seed, two like policies would often give one reply, which leaves nothing to vote on.
        seed=request.seed * 2**32 + 2 * draft.position + _SIDES.index(side),
        **request.sampling.model_dump(),
    )
    deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
    draft.replies[side] = Message(
        role="assistant",
        content="".join(delta.content or "" for delta in deltas),
        reasoning_content="".join(delta.reasoning_content or "" for delta in deltas) or None,
        tool_calls=[_call_as_stored(call) for delta in deltas for call in delta.tool_calls or ()] or None,
    )


def _score(rewards: RewardClient, reward_model: str, draft: Draft) -> None:
    """As a job's reward reads replies by default: without their reasoning, and cut where they are too long."""
    if draft.status != "ready":
        return
    replies = [as_completion([draft.replies[side].model_copy(update={"reasoning_content": None})]) for side in _SIDES]
    ranking = rewards.rank(
        reward_model,
        draft.row.prompt,
        replies,
        truncate=True,
        tools=draft.row.tools,
        chat_template_kwargs=draft.row.chat_template_kwargs,
    )
    scores = {result.index: result.score for result in ranking.results}
    draft.score_gap = scores[0] - scores[1]


def _call_as_stored(call: ToolCall) -> dict[str, Any]:
    """Rows hold arguments as an object. The id is random, and would make equal calls differ."""
    function = call.function.model_dump()
    with suppress(ValueError):
        function["arguments"] = json.loads(call.function.arguments)
    return {"type": "function", "function": function}
