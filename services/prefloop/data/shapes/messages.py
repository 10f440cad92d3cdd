"""One message in any of its spellings: OpenAI's, Anthropic's, Gemini's and ShareGPT's."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from prefloop.data.column_names import normalize
from prefloop.data.records import BadRow, Record, quote
from prefloop.data.shapes.tools import read_calls
from prefloop.data.shapes.values import as_text, is_blank
from prefloop.spec.rows import Message

ROLE_KEYS = ("role", "from", "speaker", "author", "sender")
CONTENT_KEYS = ("content", "value", "text", "message", "parts")
ASSISTANT_KEYS = ("toolcalls", "functioncall", "reasoningcontent", "thinking")
"""They make an object the assistant's message. `reasoning` does not, since beside a reply it may be a judge's."""

_CALL_ROLES = ("functioncall", "toolcall")
ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", *_CALL_ROLES), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "toolresponse", "functionresponse"), "tool"),
}
_REASONING_KEYS = ("reasoningcontent", "reasoning", "thinking")
_TEXT_TYPES = ("text", "inputtext", "outputtext")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)


def by_name(value: dict[Any, Any]) -> Record:
    """Arrow gives every message every key that any of them has, as null."""
    return {normalize(str(key)): one for key, one in value.items() if one is not None}


def has_role(value: Any) -> bool:
    return isinstance(value, dict) and not by_name(value).keys().isdisjoint(ROLE_KEYS[:2])


def usual_role(role: str) -> str:
    """`human` is the user. A role that an upload would refuse is left for the template to judge."""
    return ROLES.get(normalize(role[:50]), role)


def read_role(value: Any) -> str:
    role = ROLES.get(normalize(value)) if isinstance(value, str) else None
    if role is None:
        raise BadRow("unknown_role", f"A message has the role {quote(value)}. Use system, user, assistant or tool.")
    return role


def add_message(turns: list[Message], speaker: Any, keys: Record, part: str) -> None:
    """Append what one object holds. That may be several messages, since Anthropic's user carries the tools' results."""
    role, content = read_role(speaker), next((keys[key] for key in CONTENT_KEYS if key in keys), None)
    if role == "tool":
        turns.append(_result(content, keys.get("toolcallid"), keys.get("name"), part))
    elif normalize(speaker) in _CALL_ROLES:
        _add_calls(turns, content)
    else:
        said = _Said(part)
        if role == "assistant":
            said.read_beside(keys)
        if content is not None or not (said.calls or said.reasoning):
            said.read(content)
        turns += said.results
        if said.texts or said.calls or said.reasoning or not said.results:
            turns.append(said.message(role))


def read_text(content: Any, part: str) -> str:
    """Text, or a list of parts that are text."""
    said = _Said(part)
    said.read(content)
    return "".join(said.texts)


@dataclass
class _Said:
    part: str
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Record] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)

    def read_beside(self, keys: Record) -> None:
        self.reasoning += [one for key in _REASONING_KEYS if isinstance(one := keys.get(key), str) and one][:1]
        for key in ("toolcalls", "functioncall"):
            if not self.calls and keys.get(key) and not is_blank(keys[key]) and keys[key] not in ("[]", "null"):
                self.calls += read_calls(keys[key])

    def read(self, content: Any) -> None:
        if not isinstance(content, list):
            self.texts.append(as_text(content, f"text in a message of the {self.part}"))
            return
        for piece in content:
            if isinstance(piece, str):
                self.texts.append(piece)
            else:
                self._read_piece(by_name(piece) if isinstance(piece, dict) else {})

    def _read_piece(self, keys: Record) -> None:
        kind = normalize(str(keys.get("type", "")))
        if kind in _REASONING_KEYS or keys.get("thought") is True:
            thought = next((keys[key] for key in (*_REASONING_KEYS, *CONTENT_KEYS) if key in keys), "")
            self.reasoning += [text] if (text := read_text(thought, self.part)) and text not in self.reasoning else []
        elif kind in ("tooluse", *_CALL_ROLES) or "functioncall" in keys:
            self.calls += read_calls(keys.get("functioncall", keys))
        elif kind == "toolresult":
            self.results.append(_result(keys.get("content"), keys.get("tooluseid"), keys.get("name"), self.part))
        elif isinstance(result := keys.get("functionresponse"), dict):
            self.results.append(_result(result.get("response"), result.get("id"), result.get("name"), self.part))
        elif kind != "redactedthinking":  # which is encrypted
            names = CONTENT_KEYS if kind in _TEXT_TYPES else ()
            found = next((keys[key] for key in ("text", *names) if isinstance(keys.get(key), str)), None)
            if found is None or (not found and kind and kind not in _TEXT_TYPES):
                raise BadRow("unsupported_content", "A message holds an image or another part that is not text.")
            self.texts.append(found)

    def message(self, role: str) -> Message:
        if not (self.calls or self.reasoning):
            return Message(role=role, content="".join(self.texts))
        if role != "assistant":
            raise BadRow("invalid_tool", f"A message of the {role} holds a tool call or reasoning.")
        reasoning = "\n\n".join(self.reasoning)
        return Message(role=role, content="".join(self.texts), reasoning_content=reasoning, tool_calls=self.calls)


def _result(content: Any, call: Any, name: Any, part: str) -> Message:
    """A tool may answer with any JSON, or with nothing."""
    if isinstance(content, list) and content and all(map(_is_part, content)):
        content = read_text(content, part)
    elif isinstance(content, list | dict):
        content = json.dumps(content, ensure_ascii=False, default=str)
    call, name = (None if is_blank(one) else as_text(one, "tool's name or id") for one in (call, name))
    return Message(role="tool", content="" if content is None else as_text(content, part), tool_call_id=call, name=name)


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and normalize(str(value.get("type"))) in (*_TEXT_TYPES, "image", "imageurl")


def _add_calls(turns: list[Message], content: Any) -> None:
    """ShareGPT gives a call a turn of its own. To a template it belongs to the assistant's message before it."""
    said = _Said("tool call")
    if turns and turns[-1].role == "assistant":
        before = turns.pop()
        said.read(before.content)
        said.read_beside(by_name(vars(before)))
    if isinstance(content, str) and (thought := _THOUGHT.match(content)):
        said.reasoning += filter(None, [thought[1].strip()])
        content = content[thought.end() :]
    said.calls += read_calls(content)
    turns.append(said.message("assistant"))


def count_unweighted(fields: Record) -> int:
    """The messages that OpenAI's `weight: 0` would keep out of training."""
    count = 0
    for value in fields.values():
        if type(value) is str:
            continue
        value = value.get("messages") if type(value) is dict else value
        if type(value) is list:
            for turn in value:
                count += type(turn) is dict and turn.get("weight") == 0
    return count
