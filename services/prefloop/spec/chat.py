"""OpenAI's chat protocol, as far as the reward server speaks it. Shared by the server and the client."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from prefloop.spec.base import Strict, field_error, suggest
from prefloop.spec.model import ModelName
from prefloop.spec.rows import Message, TemplateInputs, optional
from prefloop.spec.scoring import Answer, Label, Usage, is_list_of_objects, sent_message

DEFAULT_MAX_TOKENS = 1024
MAX_REPLIES = 128

FinishReason = Literal["stop", "length", "tool_calls"]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
# These are about the caller, billing and speed, and change no reply.
_IGNORED = (
    *("metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
# Each with the values that ask for nothing. The last row is vLLM's.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **{"frequency_penalty": (0,), "presence_penalty": (0,), "logit_bias": ({},), "logprobs": (False,)},
    **{"top_logprobs": (0,), "response_format": ({"type": "text"},), "modalities": (["text"],)},
    **{"verbosity": ("medium",), "functions": ([],), "function_call": ("none",)},
    **{"audio": (), "moderation": (), "reasoning_effort": (), "web_search_options": ()},
    **{"top_k": (0, -1), "min_p": (0,), "repetition_penalty": (1,), "min_tokens": (0,), "ignore_eos": (False,)},
}


def _unsupported(field: str, *neutral: Any) -> Exception:
    instead = f", or set it to {json.dumps(neutral[0])}" if neutral else ""
    return field_error(field, f"This server does not support it. Leave it out{instead}.")


def _text_of(parts: list[Any]) -> str:
    for index, part in enumerate(parts):
        if not (isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise field_error(f"content.{index}", 'Only text is read. Write a part as {"type": "text", "text": "…"}.')
    return "\n".join(part["text"] for part in parts)


def _chat_message(turn: Any) -> Any:
    if not isinstance(turn, Mapping):
        return turn
    message, role = sent_message(turn), turn.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise field_error("role", f"This is not a role. {suggest(str(role)[:50], _ROLES)}")
    if turn.get("tool_calls") and not is_list_of_objects(turn["tool_calls"]):
        raise field_error("tool_calls", "Write this as a list of objects.")
    for field in ("function_call", "audio"):
        if turn.get(field):
            raise _unsupported(field)
    if isinstance(message.get("content"), list):
        message["content"] = _text_of(message["content"])
    return message | {"role": _ROLES[role]}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


ChatMessage = Annotated[Message, BeforeValidator(_chat_message)]
_StopList = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=16)]
Stops = Annotated[_StopList, BeforeValidator(_as_list, json_schema_input_type=_StopList | str)]


class BestOf(Strict):
    n: int = Field(ge=1, le=MAX_REPLIES)
    """How many replies are sampled and scored."""
    reward: ModelName
    """The reward model, named as in a score request."""
    label: Label | None = None
    """A classifier's output, by name."""
    truncate: bool = False
    """Let the reward model read the end of a prompt that is too long for it, which is otherwise refused."""


class StreamOptions(Strict):
    include_usage: bool = False
    """End with a chunk that has `usage` and no choices."""
    include_obfuscation: bool = False
    """Ignored: no chunk is padded."""


class ChatRequest(Strict, TemplateInputs):
    """Null means left out. Any other of OpenAI's fields is refused unless it changes nothing."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "bot", "messages": [{"role": "user", "content": "Hi"}]}]}
    )

    model: ModelName
    """A published policy: `name`, `name@version` or `name@alias`."""
    messages: list[ChatMessage] = Field(min_length=1)
    """Content is text, or a list of text parts. The role `developer` means `system`."""
    n: int = Field(1, ge=1, le=MAX_REPLIES)
    """How many replies are returned."""
    max_tokens: int | None = Field(None, ge=1)
    """The most tokens in a reply, reasoning included. Default: 1,024, or what fits beside the prompt."""
    max_completion_tokens: int | None = Field(None, ge=1)
    """The same."""
    temperature: float = Field(1.0, ge=0, le=2)
    """0 always takes the likeliest token."""
    top_p: float = Field(1.0, ge=0, le=1)
    """Sample among the fewest tokens that have this much of the probability."""
    stop: Stops = []
    """A reply ends before the first of these texts."""
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    """The same request with the same seed gets the same replies."""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    tool_choice: Literal["auto", "none"] = "auto"
    """`none` keeps the tools from the model."""
    best_of: BestOf | None = None
    """Sample more replies, and return the `n` that a reward model prefers, best first."""
    starting_model: bool = False
    """Sample from the model that the policy's job started from, fed as the policy is. It needs the admin key."""

    @model_validator(mode="before")
    @classmethod
    def _set_aside_what_changes_nothing(cls, body: Any) -> Any:
        if not isinstance(body, Mapping):
            return body
        body = {name: value for name, value in body.items() if value is not None and name not in _IGNORED}
        for name, neutral in _UNSUPPORTED.items():
            if name in body and body.pop(name) not in neutral:
                raise _unsupported(name, *neutral)
        if body.get("tool_choice", "auto") not in ("auto", "none"):
            raise field_error("tool_choice", "This server cannot force a call. Use `auto` or `none`.")
        if body.pop("parallel_tool_calls", True) is not True and body.get("tools"):
            raise _unsupported("parallel_tool_calls", True)
        return body

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.max_tokens and self.max_completion_tokens and self.max_tokens != self.max_completion_tokens:
            raise field_error("max_tokens", "It differs from `max_completion_tokens`. Give one of them.")
        if self.best_of and self.best_of.n < self.n:
            raise field_error("best_of.n", f"The best {self.n} are returned, so sample at least as many.")
        for index, tool in enumerate(self.tools or ()):
            if tool.get("type", "function") != "function":
                raise _unsupported(f"tools.{index}.type", "function")
            if isinstance(function := tool.get("function"), dict) and function.get("strict"):
                raise _unsupported(f"tools.{index}.function.strict", False)
        if self.tool_choice == "none":
            self.tools = None
        return self

    @property
    def sampled_replies(self) -> int:
        return self.best_of.n if self.best_of else self.n


class FunctionCall(Answer):
    name: str
    arguments: str
    """An object, as JSON text."""


class ToolCall(Answer):
    index: int | None = optional()
    """In a stream, its place among the reply's calls."""
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


class AssistantMessage(Answer):
    role: Literal["assistant"] = "assistant"
    content: str | None
    """Null only beside tool calls."""
    reasoning_content: str | None = optional()
    tool_calls: list[ToolCall] | None = optional()


class Choice(Answer):
    index: int
    message: AssistantMessage
    finish_reason: FinishReason
    score: float | None = optional()
    """With `best_of`, the reward model's."""


class ChatUsage(Answer):
    prompt_tokens: int
    completion_tokens: int
    """Of every reply that was sampled, with the tokens that ended them."""
    total_tokens: int


class BestOfResult(Answer):
    reward: str
    """The pinned name of the reward model."""
    scores: list[float]
    """Of all the replies, best first."""
    usage: Usage
    """What the reward model read, and how many of its inputs were cut."""


class _Envelope(Answer):
    id: str
    created: int
    model: str
    """The pinned name of the policy: `name@version`, or `name@version:start` for its starting model."""
    best_of: BestOfResult | None = optional()


class ChatCompletion(_Envelope):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[Choice]
    usage: ChatUsage


class Delta(Answer):
    role: Literal["assistant"] | None = optional()
    content: str | None = optional()
    reasoning_content: str | None = optional()
    tool_calls: list[ToolCall] | None = optional()
    """Each comes whole, at the reply's end."""


class ChunkChoice(Answer):
    index: int
    delta: Delta
    finish_reason: FinishReason | None = None
    score: float | None = optional()


class ChatChunk(_Envelope):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChunkChoice]
    usage: ChatUsage | None = optional()
