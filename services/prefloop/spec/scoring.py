"""The reward server's own requests and answers, shared by the server, the client and PPO."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError

from prefloop.spec.base import Strict
from prefloop.spec.model import ModelKind, ModelName
from prefloop.spec.rows import Completion, Message, Prompt, TemplateInputs, optional

MAX_KEEP_ALIVE_SECONDS = 86_400

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # ours and Qwen's, vLLM's, and gpt-oss's

Label = Annotated[str, Field(max_length=200)]


def is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)


def sent_message(turn: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `Message`. An optional one of the wrong type is ignored, as in release 1, which read none."""
    thoughts = (turn.get(key) for key in _REASONING_KEYS)
    others = {
        "reasoning_content": next((text for text in thoughts if text and isinstance(text, str)), None),
        "tool_calls": calls if is_list_of_objects(calls := turn.get("tool_calls")) else None,
        **{key: str(turn[key]) for key in ("tool_call_id", "name") if type(turn.get(key)) in (str, int)},
    }
    required = {key: turn[key] for key in ("role", "content") if key in turn}
    return required | {key: value for key, value in others.items() if value}


def usable_template_inputs(tools: Any, options: Any) -> dict[str, Any]:
    """`TemplateInputs` from another tool's fields of those names, which may also hold what means nothing here."""
    options = options if isinstance(options, Mapping) else {}
    tools = tools or options.get("tools")
    usable: dict[str, Any] = {}
    for name, value in options.items():
        with suppress(ValidationError):
            usable |= TemplateInputs(chat_template_kwargs={name: value}).variables
    return {"tools": tools if is_list_of_objects(tools) else None, "chat_template_kwargs": usable or None}


def _sent_messages(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [sent_message(turn) if isinstance(turn, Mapping) else turn for turn in value]


def _sent_reply(value: Any) -> Any:
    return _sent_messages([value] if isinstance(value, Mapping | Message) else value)


SentPrompt = Annotated[Prompt, BeforeValidator(_sent_messages)]
SentMessages = Annotated[list[Message], Field(min_length=1), BeforeValidator(_sent_messages)]
SentReply = Annotated[Completion, BeforeValidator(_sent_reply, json_schema_input_type=Completion | Message)]


class _Input(Strict):
    meta: dict[str, Any] | None = optional()
    """The row's other columns, which a job sends to an outside scorer. Prefloop's reward server ignores them."""


class PairInput(_Input, TemplateInputs):
    prompt: SentPrompt
    """A string or a list of messages. It is rendered as it was in training."""
    response: SentReply
    """Text, the assistant's message, or a list of messages that begins and ends with the assistant's."""


class MessagesInput(_Input, TemplateInputs):
    messages: SentMessages
    """A conversation. Its last message is the assistant's, and is the one scored."""


class TextInput(_Input):
    text: str
    """Already rendered: it is not templated again, and gets only the closing tokens that it lacks."""


def _input_shape(value: Any) -> str | None:
    if not isinstance(value, Mapping | BaseModel):
        return None
    fields = dict(value)
    return "<messages>" if "messages" in fields else "<text>" if "text" in fields else "<pair>"


ScoreInput = Annotated[
    Annotated[PairInput, Tag("<pair>")]
    | Annotated[MessagesInput, Tag("<messages>")]
    | Annotated[TextInput, Tag("<text>")],
    Discriminator(
        _input_shape,
        custom_error_type="input_shape",
        custom_error_message="Write an input as an object with `prompt` and `response`, or `messages`, or `text`",
    ),
]


class ScoringOptions(Strict):
    model: ModelName | None = None
    """A published model (`name`, `name@version` or `name@alias`), a hub model (`id` or `id@revision`), or a folder
    under PREFLOOP_MODEL_DIRS. Left out: the server's default model."""
    label: Label | None = None
    """The classifier output to return, by name. Required where the model has several."""
    normalize: bool = False
    """Return (score - mean) / deviation, with the statistics that were stored with the model."""
    truncate: bool = False
    """Cut an input that is too long instead of refusing it: first the prompt's start, then the response's end."""
    keep_alive_seconds: float = Field(0, ge=0, le=MAX_KEEP_ALIVE_SECONDS)
    """Do not evict the model for this long after the request. A running job renews this with every request."""


class ScoreRequest(ScoringOptions):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "helpful-rm",
                    "inputs": [
                        {"prompt": "What is 2 + 2?", "response": "4"},
                        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]},
                    ],
                }
            ]
        }
    )

    inputs: list[ScoreInput]


class RankRequest(ScoringOptions, TemplateInputs):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "helpful-rm", "prompt": "What is 2 + 2?", "responses": ["5", "4"]}]}
    )

    prompt: SentPrompt
    responses: list[SentReply]


class LoadRequest(Strict):
    """Load a model, pin its version and describe it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "helpful-rm"}]})

    model: ModelName | None = None
    """Named as in a score request. Left out: the server's default model."""
    label: Label | None = None
    """Refuse the request unless the model has this label."""
    keep_alive_seconds: float = Field(0, ge=0, le=MAX_KEEP_ALIVE_SECONDS)
    """Do not evict the model for this long."""


class Answer(BaseModel):
    """Unknown fields are ignored, so that a client can read a later server's answers."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


class Usage(Answer):
    tokens: int = 0
    """The length of all inputs as the model read them."""
    prompts_cut: int = 0
    """Inputs that lost the start of their prompt, or of their `text`."""
    responses_cut: int = 0
    """Inputs that lost the end of their response."""
    escaped: int = 0
    """Inputs with a message that spells out a token that opens or closes a turn. It was read as plain text."""
    unwritten: int = Field(0, exclude_if=lambda count: not count)
    """Inputs with tools, tool calls, tool results or reasoning that the chat template leaves out. Absent at 0."""


class ScoreResponse(Answer):
    model: str
    """The pinned name of the model that answered: `name@version`, `id@commit`, or a folder."""
    scores: list[float]
    """One for each input, in order: the raw logit, unless `normalize` was set."""
    usage: Usage = Usage()


class RankedResponse(Answer):
    index: int
    """The response's position in the request."""
    score: float


class RankResponse(Answer):
    model: str
    """The pinned name of the model that answered."""
    results: list[RankedResponse]
    """Best first. Equal scores keep the request's order."""
    usage: Usage = Usage()


class ScoreStatistics(Answer):
    mean: float
    std: float


class ModelInfo(Answer):
    model: str
    """The pinned name. Requests that use it get this very version or an error."""
    labels: list[str]
    """The model's outputs. With several, a score request must name one."""
    max_length: int
    """The most tokens that an input may have."""
    format: str | None = None
    """How it reads a prompt and a response: by a `chat` template, as `plain` text, or as an encoder's `pair`."""
    score_stats: ScoreStatistics | None = None
    """What `normalize` applies. Only models that Prefloop trained have it."""
    packed: bool = False
    """Whether a prompt that several inputs share is computed once."""
    max_inputs: int
    """The most inputs that this server takes in one request."""


class LoadedModelInfo(ModelInfo):
    """A model in memory, or a published policy. It is also a model as OpenAI's protocol lists one."""

    id: str = ""
    """The name to ask for it by."""
    object: Literal["model"] = "model"
    created: int = 0
    """When it was published, in seconds since 1970."""
    owned_by: str = "prefloop"
    kind: ModelKind = "reward_model"
    """A policy chats. It has no labels, and until it is loaded its `max_length` is the server's limit."""
    devices: list[str]
    """Empty for a policy that is not in memory."""
    memory_bytes: int
    """The size of its weights, including those that it shares with other models, and of a policy's KV cache."""
    keep_alive_seconds: float
    """How much longer it is held against eviction."""
    attention: str | None = None
    """On the packed path, the kernel: `flex` or `sdpa`."""
    warnings: list[str] = []
    """Why it runs more slowly than it should: a fast path failed its check, or torch cannot use the GPU."""


class LoadedModels(Answer):
    object: Literal["list"] = "list"
    data: list[LoadedModelInfo]
    has_more: bool = False
