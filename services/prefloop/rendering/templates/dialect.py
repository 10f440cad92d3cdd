"""How a chat template takes reasoning and tool calls, learnt from probes. No two families agree on it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from prefloop.rendering.templates.finishing import PROBE_PROMPT, PROBE_REPLY
from prefloop.rendering.templates.sandbox import Chat, TemplateFailed
from prefloop.spec.rows import Message

Feature = Literal["tools", "tool calls", "parallel tool calls", "tool results", "reasoning", "<think> blocks"]

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_TOOL, _KEY, _VALUE, _ABOUT, _THOUGHT = "tool5081", "key6172", "Value7263", "About8354", "Thought9445"
_CALL_ID = "call10536"  # Mistral's templates insist on nine letters and digits
_QUESTION = {"role": "user", "content": PROBE_PROMPT}
_REPLY = {"role": "assistant", "content": PROBE_REPLY}
_PARAMETERS = {"type": "object", "properties": {_KEY: {"type": "string", "description": ""}}, "required": [_KEY]}
_TOOLS = [{"type": "function", "function": {"name": _TOOL, "description": _ABOUT, "parameters": _PARAMETERS}}]
_ARGUMENTS = {_KEY: _VALUE}
_INLINE = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
PROBE_RESULT = "Result1627"


def split_reasoning(content: str) -> tuple[str, str]:
    """Reasoning that is written into a message's content, and the rest."""
    return (found[1].strip(), content[found.end() :]) if (found := _INLINE.match(content)) else ("", content)


def features(turns: Iterable[Message], variables: Mapping[str, Any]) -> set[Feature]:
    found: set[Feature] = {"tools"} if variables.get("tools") else set()
    for turn in turns:
        if turn.tool_calls:
            found.update(["tool calls", "parallel tool calls"] if len(turn.tool_calls) > 1 else ["tool calls"])
        if turn.role == "assistant" and _INLINE.match(turn.content):
            found.add("<think> blocks")
        if turn.reasoning_content:
            found.add("reasoning")
        if turn.role == "tool":
            found.add("tool results")
    return found


class Dialect:
    def __init__(self, render: Callable[[Chat], str]) -> None:
        self._render = render

    def message(self, turn: Message) -> dict[str, Any]:
        """As it is stored, but for what this template would drop or garble in that form."""
        has_inline = turn.role == "assistant" and not turn.reasoning_content and _INLINE.match(turn.content)
        if has_inline and self._takes_reasoning_only_apart:
            reasoning, content = split_reasoning(turn.content)
            turn = turn.model_copy(update={"reasoning_content": reasoning or None, "content": content})
        if turn.is_plain:
            return {"role": turn.role, "content": turn.content}
        message = turn.model_dump()
        if turn.reasoning_content and self.reasoning_key:
            message[self.reasoning_key] = turn.reasoning_content
        for call in message.get("tool_calls", ()):
            function = call["function"] if isinstance(call.get("function"), dict) else call
            if "arguments" in function:
                function["arguments"] = self._arguments(function["arguments"])
        return message

    def _arguments(self, arguments: Any) -> Any:
        """OpenAI's logs hold them as JSON text, which most templates would quote a second time."""
        if not self._argument_types or isinstance(arguments, self._argument_types):
            return arguments
        if not isinstance(arguments, str):
            return json.dumps(arguments, ensure_ascii=False)
        with suppress(ValueError, RecursionError):  # a call that a model has botched stays as it was written
            return json.loads(arguments or "{}")
        return arguments

    @cached_property
    def reasoning_key(self) -> str | None:
        return next((key for key in _REASONING_KEYS if _THOUGHT in self._probe(_REPLY | {key: _THOUGHT})), None)

    @cached_property
    def _inline_reasoning(self) -> str:
        return self._probe(_REPLY | {"content": f"<think>{_THOUGHT}</think>{PROBE_REPLY}"})

    @cached_property
    def _takes_reasoning_only_apart(self) -> bool:
        """Such a template would drop it, or write an empty block before the content's own."""
        is_garbled = _THOUGHT not in self._inline_reasoning or self._inline_reasoning.count("</think>") > 1
        return is_garbled and self.reasoning_key is not None

    def after_reasoning(self) -> str:
        """What the template writes between a reply's reasoning and its answer."""
        text = self._probe(_REPLY | {self.reasoning_key: _THOUGHT}) if self.reasoning_key else ""
        return text.partition(_THOUGHT)[2].rpartition(PROBE_REPLY)[0]

    @cached_property
    def _argument_types(self) -> tuple[type, ...]:
        as_object, as_text = (self._probe(_call(arguments)) for arguments in (_ARGUMENTS, json.dumps(_ARGUMENTS)))
        if _VALUE not in as_object:
            return (str,) if _VALUE in as_text else ()
        return (dict, str) if as_text == as_object else (dict,)

    def tool_call(self, *, answered: bool = False) -> str:
        """A conversation up to a tool call or its result. Empty where the template writes no such thing."""
        call = _call(self._arguments(_ARGUMENTS))
        result = {"role": "tool", "name": _TOOL, "tool_call_id": _CALL_ID, "content": PROBE_RESULT}
        text = self._probe(call, result) if answered else self._probe(call)
        return text if (PROBE_RESULT if answered else _VALUE) in text else ""

    @cached_property
    def written(self) -> frozenset[Feature]:
        call = _call(self._arguments(_ARGUMENTS))
        probes: dict[Feature, object] = {
            "tools": _ABOUT in self._probe(_REPLY),
            "tool calls": self.tool_call(),
            "parallel tool calls": self._probe(call | {"tool_calls": call["tool_calls"] * 2}).count(_VALUE) > 1,
            "<think> blocks": _THOUGHT in self._inline_reasoning or self.reasoning_key,
            "tool results": self.tool_call(answered=True),
            "reasoning": self.reasoning_key,
        }
        return frozenset(feature for feature, shows in probes.items() if shows)

    def _probe(self, *messages: dict[str, Any]) -> str:
        try:
            return self._render(Chat([_QUESTION, *messages], False, {"tools": _TOOLS}))
        except TemplateFailed:
            return ""


def _call(arguments: Any) -> dict[str, Any]:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": _TOOL, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
