"""Chatting with published policies, through the reward server."""

import json
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from pydantic import BaseModel

from prefloop.client.transport import BadAnswer, NoAnswer, Transport, path
from prefloop.errors import PrefloopError
from prefloop.spec.chat import BestOf, ChatChunk, ChatCompletion
from prefloop.spec.scoring import LoadedModelInfo, LoadedModels

MessagesLike = str | Sequence[BaseModel | Mapping[str, Any]]

_ROUTE = "/v1/chat/completions"


class ChatOptions(TypedDict, total=False):
    """As in `prefloop.spec.chat.ChatRequest`."""

    n: int | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    seed: int | None
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None
    best_of: BestOf | Mapping[str, Any] | None
    starting_model: bool | None


class ChatMethods:
    _transport: Transport

    def chat(self, model: str, messages: MessagesLike, **options: Unpack[ChatOptions]) -> ChatCompletion:
        """A policy's replies. A string is one user message, and an earlier reply's `message` may be sent back."""
        return self._transport.call("POST", _ROUTE, ChatCompletion, body=_body(model, messages, options))

    def stream_chat(
        self, model: str, messages: MessagesLike, **options: Unpack[ChatOptions]
    ) -> Generator[ChatChunk, None, None]:
        """The same in chunks, of which the last has `usage` and no choices. Closing it ends the sampling."""
        body = _body(model, messages, options) | {"stream": True, "stream_options": {"include_usage": True}}
        with self._transport.stream(_ROUTE, body=body) as response:
            for data in (line.removeprefix("data: ") for line in response.iter_lines() if line.startswith("data: ")):
                if data == "[DONE]":
                    return
                yield self._chunk(data)
        raise NoAnswer(f"The reward server at {self._transport.url} broke off in the middle of a reply.")

    def list_policies(self) -> list[LoadedModelInfo]:
        """Every name that can be chatted with, as `id`."""
        listed = self._transport.call("GET", path("models"), LoadedModels)
        return [model for model in listed.data if model.kind == "policy"]

    def get_policy(self, model: str) -> LoadedModelInfo:
        """Its `model` is the version that the name means now. Nothing is loaded."""
        return self._transport.call("GET", path("models", model), LoadedModelInfo)

    def _chunk(self, data: str) -> ChatChunk:
        try:
            if "error" not in (event := json.loads(data)):
                return ChatChunk.model_validate(event)
            failure = PrefloopError(
                event["error"]["message"], param=event["error"]["param"], code=event["error"]["code"]
            )
        except (ValueError, TypeError, KeyError) as error:
            url = self._transport.url
            raise BadAnswer(
                f"The reward server at {url} sent a chunk that cannot be used. Check the address."
            ) from error
        raise failure


def _body(model: str, messages: MessagesLike, options: ChatOptions) -> dict[str, Any]:
    turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return {"model": model, "messages": turns, **options}
