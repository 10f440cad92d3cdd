"""When two prompts or two replies are the same. The ids of tool calls are made up for each call, and do not count."""

import json
from contextlib import suppress
from typing import Any

from prefloop.spec.rows import Completion, Message, Prompt, TemplateInputs


def prompt_hash(prompt: Prompt) -> int:
    """Several times faster than `prompt_key`, but it holds only within one process."""
    if isinstance(prompt, str):
        return hash((("user", prompt),))
    return hash(tuple((turn.role, turn.content) if turn.is_plain else _essence(turn) for turn in prompt))


def context_hash(prompt: int, row: TemplateInputs) -> int:
    """With other tools or template options, the same prompt asks for another reply."""
    return hash((prompt, template_key(row))) if row.tools or row.chat_template_kwargs else prompt


def template_key(row: TemplateInputs) -> str:
    return _spelt(row.variables)


def reply_key(reply: Completion) -> str:
    return reply if isinstance(reply, str) else "\0" + _spelt(list(map(_essence, reply)))


def _essence(turn: Message) -> tuple[str, ...]:
    functions = (call.get("function", call) for call in turn.tool_calls or ())
    calls = [_spelt([function.get("name"), _parsed(function.get("arguments"))]) for function in functions]
    return turn.role, turn.content, *filter(None, [turn.reasoning_content, turn.name]), *calls


def _parsed(arguments: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments


def _spelt(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)
