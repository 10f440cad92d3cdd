"""Prefloop's own routes."""

from collections.abc import Sequence

from fastapi import APIRouter, Request

from prefloop.spec.scoring import (
    LoadRequest,
    ModelInfo,
    RankedResponse,
    RankRequest,
    RankResponse,
    ScoreRequest,
    ScoreResponse,
    ScoringOptions,
)
from prefloop_reward_server.inputs import Input, Pair, checked_reply, from_wire
from prefloop_reward_server.routes.caller import OVERLOADED, is_restricted, service_of, unless_abandoned
from prefloop_reward_server.service import Query

router = APIRouter(prefix="/v1", tags=["scoring"], responses=OVERLOADED)


@router.post("/score")
async def score(body: ScoreRequest, request: Request) -> ScoreResponse:
    """Score each input. A score does not depend on what else is in the request."""
    inputs = [from_wire(item, f"inputs.{index}") for index, item in enumerate(body.inputs)]
    return await _score(request, body, inputs, "inputs")


@router.post("/rank")
async def rank(body: RankRequest, request: Request) -> RankResponse:
    """Order responses to one prompt, best first. The prompt is computed once, where the model allows it."""
    replies = [checked_reply(response, f"responses.{index}") for index, response in enumerate(body.responses)]
    variables = body.variables
    scored = await _score(request, body, [Pair(body.prompt, reply, variables) for reply in replies], "responses")
    results = [RankedResponse(index=index, score=score) for index, score in enumerate(scored.scores)]
    results.sort(key=lambda result: -result.score)
    return RankResponse(model=scored.model, results=results, usage=scored.usage)


@router.post("/models/load")
async def load_model(body: LoadRequest, request: Request) -> ModelInfo:
    """Load a model unless it is loaded, and give its pinned name, labels, length limit and score statistics."""
    return await unless_abandoned(request, service_of(request).load(body, restricted=is_restricted(request)))


async def _score(request: Request, options: ScoringOptions, inputs: Sequence[Input], field: str) -> ScoreResponse:
    query = Query(options.model, inputs, field, is_restricted(request), options.truncate, options.keep_alive_seconds)
    work = service_of(request).score(query, label=options.label, normalize=options.normalize)
    return await unless_abandoned(request, work)
