"""Routes that OpenRLHF, LLaMA-Factory, verl, and vLLM's and SGLang's clients already speak.

These clients can be given only a URL, so it carries what their bodies cannot: the model under /models/{name}, and
`label`, `normalize` and `truncate` in the query.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import fastapi
from fastapi import APIRouter, Body, Depends, FastAPI, Path, Request

from prefloop.errors import InvalidInput
from prefloop.spec.scoring import ScoreResponse
from prefloop_reward_server.inputs import Input, Prerendered, from_messages
from prefloop_reward_server.routes import compatible_types as wire
from prefloop_reward_server.routes.caller import OVERLOADED, is_restricted, service_of, unless_abandoned
from prefloop_reward_server.service import Classified, Query

router = APIRouter(tags=["compatible"], responses=OVERLOADED)


class EmptyRequest(InvalidInput):
    status = 400


@dataclass(frozen=True)
class Target:
    """What the URL asks for."""

    request: Request
    label: str | None
    normalize: bool
    truncate: bool

    def query(self, inputs: Sequence[Input], field: str, *, model: str | None = None, truncate: bool = False) -> Query:
        """A model in the URL goes before one in the body, where a trainer may put a path of its own."""
        model = self.request.path_params.get("name", model)
        return Query(model, inputs, field, is_restricted(self.request), truncate or self.truncate)

    async def score(self, query: Query) -> ScoreResponse:
        work = service_of(self.request).score(query, label=self.label, normalize=self.normalize)
        return await unless_abandoned(self.request, work)

    async def classify(self, query: Query) -> Classified:
        if self.label is not None or self.normalize:
            raise InvalidInput("This route gives every label's output as it is. Remove `label` and `normalize`.")
        return await unless_abandoned(self.request, service_of(self.request).classify(query))


async def _target(
    request: Request,
    label: Annotated[str | None, fastapi.Query(max_length=200, description="A classifier's output, by name.")] = None,
    normalize: Annotated[bool, fastapi.Query(description="Apply the stored mean and deviation.")] = False,
    truncate: Annotated[bool, fastapi.Query(description="Cut a text that is too long instead of refusing.")] = False,
) -> Target:
    return Target(request, label, normalize, truncate)


async def _model_in_path(
    name: Annotated[str, Path(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]+$", examples=["helpful-rm"])],
) -> None:
    """Declares and checks the parameter that `Target` reads."""


UrlTarget = Annotated[Target, Depends(_target)]


def add_compatible_routes(app: FastAPI) -> None:
    app.include_router(router)
    app.include_router(router, prefix="/models/{name:path}", dependencies=[Depends(_model_in_path)])


@router.post("/get_reward")
async def openrlhf_reward(body: wire.OpenRlhfRequest, target: UrlTarget) -> wire.OpenRlhfResponse:
    """OpenRLHF's remote reward model. The texts are templated already."""
    scored = await target.score(target.query(_texts(body.query, add_special_tokens=False), "query"))
    return wire.OpenRlhfResponse(rewards=scored.scores, scores=scored.scores)


@router.post("/v1/score/evaluation")
async def llama_factory_reward(body: wire.LlamaFactoryRequest, target: UrlTarget) -> wire.LlamaFactoryResponse:
    """LLaMA-Factory's reward API. The texts are templated already.

    One that is too long is cut, as that tool's own server cuts it: its trainer sends no limit, and reads no error.
    """
    if not body.messages:
        raise EmptyRequest("messages: Send at least one text.", param="messages")
    texts = _texts(body.messages, add_special_tokens=False, limit=body.max_length)
    model = None if body.model == "model" else body.model
    scored = await target.score(target.query(texts, "messages", model=model, truncate=True))
    return wire.LlamaFactoryResponse(model=scored.model, scores=scored.scores, usage=scored.usage)


@router.post("/v1/embeddings")
async def sglang_embeddings(body: wire.EmbeddingRequest, target: UrlTarget) -> wire.EmbeddingResponse:
    """SGLang's OpenAI-style route, which verl uses. A reward model's embedding is its raw logits."""
    query = target.query(_texts(body.input, add_special_tokens=True), "input", model=body.model)
    result = await target.classify(query)
    data = [wire.Embedding(index=index, embedding=logits) for index, logits in enumerate(result.logits)]
    usage = wire.VllmUsage(prompt_tokens=result.usage.tokens, total_tokens=result.usage.tokens)
    return wire.EmbeddingResponse(model=result.model, data=data, usage=usage)


@router.post("/classify")
async def classify(
    body: Annotated[wire.ClassifyRequest, Body()], target: UrlTarget
) -> wire.VllmResponse | wire.SglangResponse | list[wire.SglangResponse]:
    """vLLM's route, for a body with `input` or `messages`, or SGLang's, for one with `text`."""
    if isinstance(body, wire.SglangRequest):
        return await _sglang_classify(body, target)
    return await _vllm_classify(body, target)


async def _vllm_classify(body: wire.VllmTextRequest | wire.VllmChatRequest, target: Target) -> wire.VllmResponse:
    truncate = bool(body.truncate_prompt_tokens)
    limit = body.truncate_prompt_tokens if truncate and body.truncate_prompt_tokens != -1 else None
    inputs: Sequence[Input]
    if isinstance(body, wire.VllmTextRequest):
        inputs, field = _texts(body.input, add_special_tokens=body.add_special_tokens, limit=limit), "input"
    elif limit is None:
        inputs, field = [from_messages(body.messages, body.variables, "messages")], "messages"
    else:
        raise InvalidInput(
            "truncate_prompt_tokens: A conversation is cut only to the model's own limit. Use -1.",
            param="truncate_prompt_tokens",
        )
    result = await target.classify(target.query(inputs, field, model=body.model, truncate=truncate))
    data = [
        wire.VllmClassification(
            index=index,
            label=result.labels[logits.index(max(logits))],
            probs=logits if body.use_activation is False else _probabilities(logits),
            num_classes=len(logits),
        )
        for index, logits in enumerate(result.logits)
    ]
    tokens, unwritten = result.usage.tokens, result.usage.unwritten
    usage = wire.VllmUsage(prompt_tokens=tokens, total_tokens=tokens, unwritten=unwritten)
    return wire.VllmResponse(model=result.model, data=data, usage=usage)


async def _sglang_classify(body: wire.SglangRequest, target: Target) -> wire.SglangResponse | list[wire.SglangResponse]:
    result = await target.classify(target.query(_texts(body.text, add_special_tokens=None), "text"))
    answers = [
        wire.SglangResponse(embedding=logits, meta_info=wire.SglangMetaInfo(prompt_tokens=length))
        for logits, length in zip(result.logits, result.lengths, strict=True)
    ]
    return answers[0] if isinstance(body.text, str) else answers


def _texts(texts: str | list[str], *, add_special_tokens: bool | None, limit: int | None = None) -> list[Prerendered]:
    return [Prerendered(text, add_special_tokens, limit) for text in ([texts] if isinstance(texts, str) else texts)]


def _probabilities(logits: list[float]) -> list[float]:
    """A softmax over several logits. One alone gets a sigmoid, which is a softmax against zero."""
    contenders = logits if len(logits) > 1 else [*logits, 0.0]
    highest = max(contenders)
    weights = [math.exp(logit - highest) for logit in contenders]
    total = sum(weights)
    return [weight / total for weight in weights[: len(logits)]]
