"""Canonical rows: what every file becomes, and all that training reads."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

DatasetKind = Literal["pairs", "labels", "prompts"]

_SET_BY_PREFLOOP = ("messages", "tools", "add_generation_prompt")


def optional() -> Any:
    """A field that is written only where it holds something, so that plain text is stored and sent as plain text."""
    return Field(default=None, exclude_if=lambda value: value is None)


def _check_options(options: dict[str, Any]) -> dict[str, Any]:
    for name in options:
        if name in _SET_BY_PREFLOOP or name.endswith("_token"):
            raise ValueError(f"`{name[:80]}` comes from the conversation or the tokenizer, and is no option. Remove it")
    return options


TemplateOptions = Annotated[dict[str, Any], AfterValidator(_check_options)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    role: str
    content: str
    """It may be null or left out beside `tool_calls` or `reasoning_content`."""
    reasoning_content: str | None = optional()
    """What the assistant thought before it answered."""
    tool_calls: list[dict[str, Any]] | None = optional()
    """Each like `{"type": "function", "function": {"name": …, "arguments": {…}}}`."""
    tool_call_id: str | None = optional()
    """In a tool's message, the call that it answers."""
    name: str | None = optional()
    """In a tool's message, the tool."""

    @model_validator(mode="wrap")
    @classmethod
    def _allow_no_content(cls, value: Any, handler: Any) -> Any:
        if type(value) is not dict or (len(value) == 2 and "content" in value):
            return handler(value)
        value = {key: one for key, one in value.items() if key == "content" or one not in (None, "", [])}
        if value.get("content") is None and ("tool_calls" in value or "reasoning_content" in value):
            value["content"] = ""
        return handler(value)

    @property
    def is_plain(self) -> bool:
        return not (self.reasoning_content or self.tool_calls or self.tool_call_id or self.name)


Prompt = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[list[Message], Tag("<messages>")],
    Discriminator(lambda value: "<messages>" if isinstance(value, list) else "<text>"),
]
Completion = Prompt
"""A reply: text, unless it has reasoning, tool calls or several turns. Those begin and end with the assistant's."""


class TemplateInputs(BaseModel):
    """What a chat template gets beside the messages."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    tools: list[dict[str, Any]] | None = optional()
    """The tools that the assistant may call, as JSON schemas."""
    chat_template_kwargs: TemplateOptions | None = optional()
    """Options for the chat template, such as `enable_thinking`. They override the model's own."""

    @property
    def variables(self) -> dict[str, Any]:
        return (self.chat_template_kwargs or {}) | ({"tools": self.tools} if self.tools else {})


class PromptRow(TemplateInputs):
    prompt: Prompt
    meta: dict[str, Any] = Field(default_factory=dict)


class PairRow(PromptRow):
    chosen: Completion
    rejected: Completion
    margin: float | None = None


class LabelRow(PromptRow):
    completion: Completion
    label: bool


Row = PairRow | LabelRow | PromptRow
ROW_TYPES: dict[DatasetKind, type[Row]] = {"pairs": PairRow, "labels": LabelRow, "prompts": PromptRow}


def prompt_key(prompt: Prompt) -> int:
    """A stable 63-bit identity for a prompt. A string and the same text as one user message are one prompt."""
    turns = [["user", prompt]] if isinstance(prompt, str) else [[turn.role, message_text(turn)] for turn in prompt]
    return int.from_bytes(hashlib.blake2b(json.dumps(turns).encode(), digest_size=8).digest()) >> 1


def replies_of(row: Row) -> tuple[Completion, ...]:
    if isinstance(row, PairRow):
        return row.chosen, row.rejected
    return (row.completion,) if isinstance(row, LabelRow) else ()


def as_completion(turns: list[Message]) -> Completion:
    """In the one form that a reply is stored in."""
    return turns[0].content if len(turns) == 1 and turns[0].is_plain else turns


def reply_turns(reply: Completion) -> list[Message]:
    return [Message(role="assistant", content=reply)] if isinstance(reply, str) else reply


def message_text(message: Message) -> str:
    """A message with its reasoning and its tool calls, for a reader or a model that has no chat template."""
    if not (message.reasoning_content or message.tool_calls):
        return message.content
    reasoning = f"<think>{message.reasoning_content}</think>" if message.reasoning_content else ""
    functions = (call.get("function", call) for call in message.tool_calls or ())
    calls = (f"<tool_call>{json.dumps(each, ensure_ascii=False, default=str)}</tool_call>" for each in functions)
    return "\n".join(filter(None, [reasoning, message.content, *calls]))


def reply_text(reply: Completion) -> str:
    """A reply as plain text. Turns after its first are those of a transcript."""
    if isinstance(reply, str):
        return reply
    later = (f"{turn.role.capitalize()}: {message_text(turn)}" for turn in reply[1:])
    return "\n\n".join([*map(message_text, reply[:1]), *later])
