"""The reward server's client."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from pydantic import BaseModel, FiniteFloat

from prefloop.client.chat import ChatMethods
from prefloop.client.transport import BadAnswer, Transport
from prefloop.errors import InvalidInput, TooLarge
from prefloop.spec.rows import Message, TemplateInputs
from prefloop.spec.scoring import ModelInfo, RankResponse, ScoreInput, ScoreResponse, Usage

PromptLike = str | Sequence[Message | Mapping[str, Any]]
ReplyLike = PromptLike | Message | Mapping[str, Any]
InputLike = ScoreInput | Mapping[str, Any]

_INPUTS_PER_REQUEST = 1024


class ScoreOptions(TypedDict, total=False):
    """As in `prefloop.spec.scoring.ScoringOptions` and `prefloop.spec.rows.TemplateInputs`."""

    label: str | None
    normalize: bool
    truncate: bool
    keep_alive_seconds: float
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None


class _Scores(BaseModel):
    """Someone else's server may answer with the scores alone."""

    model: str | None = None
    scores: list[FiniteFloat]
    usage: Usage | None = None


class RewardClient(ChatMethods):
    """Safe to share between threads. Raises `Unavailable` once a server that is down or busy has used up `retries`."""

    def __init__(self, url: str, api_key: str | None = None, *, timeout_seconds: float = 600, retries: int = 8) -> None:
        self._transport = Transport(
            url, api_key, name="reward server", timeout_seconds=timeout_seconds, retries=retries
        )
        self.url = self._transport.url

    def score(self, model: str | None, inputs: Iterable[InputLike], **options: Unpack[ScoreOptions]) -> ScoreResponse:
        """One score for each input, in order. More than fit one request go in several, all to one model version.

        `tools` and `chat_template_kwargs` go to each conversation that has none of its own.
        """
        if isinstance(inputs, str | Mapping):
            raise InvalidInput("Give a list of inputs, like [{'prompt': …, 'response': …}].", param="inputs")
        settings, shared = _part_options(options)
        inputs = [_with_defaults(item, shared) for item in inputs] if shared else list(inputs)
        parts: list[ScoreResponse] = []
        size, done = _INPUTS_PER_REQUEST, 0
        while not parts or done < len(inputs):
            chunk = inputs[done : done + size]
            try:
                parts.append(self._score_chunk((parts and parts[0].model) or model, chunk, done, settings))
                done += len(chunk)
            except TooLarge:
                if len(chunk) <= 1:
                    raise
                size = len(chunk) // 2
        if any(part.model != parts[0].model for part in parts):
            raise BadAnswer(f"The reward server at {self.url} changed from {parts[0].model} to another model midway.")
        usage = Usage(**{name: sum(getattr(part.usage, name) for part in parts) for name in Usage.model_fields})
        return ScoreResponse(
            model=parts[0].model, scores=[score for part in parts for score in part.scores], usage=usage
        )

    def rank(
        self, model: str | None, prompt: PromptLike, responses: Sequence[ReplyLike], **options: Unpack[ScoreOptions]
    ) -> RankResponse:
        """The responses' positions and scores, best first."""
        settings, shared = _part_options(options)
        body = {"model": model, "prompt": prompt, "responses": responses, **settings, **shared}
        return self._transport.call("POST", "/v1/rank", RankResponse, body=body)

    def load(self, model: str | None, *, label: str | None = None, keep_alive_seconds: float = 0) -> ModelInfo:
        """Load a model now, and learn its pinned name, labels and length limit."""
        body = {"model": model, "label": label, "keep_alive_seconds": keep_alive_seconds}
        return self._transport.call("POST", "/v1/models/load", ModelInfo, body=body)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _score_chunk(
        self, model: str | None, chunk: list[InputLike], offset: int, options: Mapping[str, Any]
    ) -> ScoreResponse:
        try:
            answer = self._transport.call(
                "POST", "/v1/score", _Scores, body={"model": model, "inputs": chunk, **options}
            )
        except InvalidInput as error:
            raise _renumbered(error, offset) from None
        if len(answer.scores) != len(chunk):
            raise BadAnswer(
                f"The reward server at {self.url} gave {len(answer.scores)} scores for {len(chunk)} inputs."
            )
        return ScoreResponse(model=answer.model or "", scores=answer.scores, usage=answer.usage or Usage())


def _part_options(options: ScoreOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """The request's, and the chat template's. An empty one of those is not sent: an earlier server would refuse it."""
    settings = {name: value for name, value in options.items() if name not in TemplateInputs.model_fields}
    return settings, {name: value for name, value in options.items() if name not in settings and value}


def _with_defaults(item: InputLike, shared: Mapping[str, Any]) -> InputLike:
    if not isinstance(item, BaseModel | Mapping):
        return item  # for the server to refuse
    fields = item.model_dump() if isinstance(item, BaseModel) else dict(item)
    if "text" in fields:
        return item
    return fields | {name: value for name, value in shared.items() if fields.get(name) is None}


def _renumbered(error: InvalidInput, offset: int) -> InvalidInput:
    """The server counts inputs from the start of one request; the caller counts from the start of its list."""

    def shift(text: str) -> str:
        return re.sub(r"\binputs\.(\d+)", lambda match: f"inputs.{int(match[1]) + offset}", text)

    return type(error)(shift(error.message), param=error.param and shift(error.param), code=error.code)
