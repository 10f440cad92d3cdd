"""A sampled reply as a message: its reasoning, its answer and its tool calls. TRL knows how each family writes them."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from transformers.utils.chat_parsing import ResponseParser, parse_response
from transformers.utils.chat_parsing.response_templates import load_response_template

from prefloop.rendering.formats import pin_date
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.templates.chat import opens_reasoning
from prefloop.rendering.templates.finishing import REASONING_TAG
from prefloop.spec.rows import Message

Tools = list[dict[str, Any]] | None

MALFORMED = (ValueError, TypeError, KeyError, RecursionError)
"""What transformers' parser raises, as on a tool call that is not JSON."""

_OPENING_TOKENS = 64
"""Of a prompt's end, where a template may have begun the reply."""
_OPEN, _CLOSE = "<think>", "</think>"
_USUAL_TAGS: dict[str, Any] = {
    "start_anchor_pattern": rf"(?={_OPEN}\s*\Z)|\Z(?<!{_OPEN}\s*)",
    "fields": {
        "reasoning_content": {"open": _OPEN, "close_pattern": rf"{_CLOSE}\s*", "content": "text"},
        "content": {"content": "text", "content_args": {"strip": False}},
        "tool_calls": {
            "open_pattern": r"\n?<tool_call>",
            "close_pattern": r"</tool_call>\s*",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
    },
}
"""For `chatml`, and for templates that TRL does not know."""
# TRL knows a call as gpt-oss's template writes it. The model itself also puts the name after the channel.
_HARMONY_CALL = r"to=functions\.(?P<name>[\w.-]+)(?:\s|<\|channel\|>commentary|<\|constrain\|>|json)*<\|message\|>"


class _Function(BaseModel):
    name: str
    arguments: dict[str, Any]


class ReplyParser:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self._template = renderer.text_format.template or ""

    def expects_parts(self, tools: Tools) -> bool:
        """Whether a reply may be more than its text."""
        return bool(tools) or self._has_reasoning

    def parse(
        self, prompt_ids: Sequence[int], text: str, written: str, tools: Tools, *, calls: bool = True
    ) -> Message | None:
        """None for a reply with neither reasoning nor a tool call, which stays exactly as it was written.

        `text` is as `decode_reply` gives it, and `written` also has the template's markup and the stop token.
        Without `calls`, a tool call is read as text.
        """
        if not self.expects_parts(tools):
            return None
        opening = self._opening(prompt_ids)
        if opens_reasoning(opening) and _CLOSE not in text:  # DeepSeek-R1's layout would call this an answer
            return Message(role="assistant", content="", reasoning_content=text)
        for layout in self._layouts[0 if calls else 1 :]:
            with suppress(*MALFORMED):
                parsed = parse_response(written, layout, prefix=_prefix(layout, opening), tools=tools)
                return self._message(parsed, text)
        return None

    def begin(self, prompt_ids: Sequence[int], tools: Tools) -> Any:
        """transformers' parser, to be fed a reply as it is written."""
        opening, layout = self._opening(prompt_ids), self._layouts[0 if tools else 1]
        if not tools and _CLOSE in self._template:
            # Some families' layouts look ahead for the closing tag, and would hold everything back until it comes.
            layout = load_response_template(_without_calls(_USUAL_TAGS))
        return ResponseParser(layout, prefix=_prefix(layout, opening), tools=tools)

    def prepare(self) -> None:
        """Import TRL now if a reply may need it, and spare the first one the wait."""
        if self._has_reasoning or "tool" in self._template:
            _ = self._layouts

    def _opening(self, prompt_ids: Sequence[int]) -> str:
        return self.renderer.decode(prompt_ids[-_OPENING_TOKENS:])

    def _message(self, parsed: dict[str, Any], text: str) -> Message | None:
        reasoning = parsed.get("reasoning_content") or parsed.get("thinking")
        if not (reasoning or parsed.get("tool_calls") or REASONING_TAG.search(text)):
            return None
        for call in parsed.get("tool_calls") or ():
            _Function.model_validate(call["function"]).model_dump_json()  # a reward model's template may rely on it
        content = parsed.get("content") or ""
        for stop in self._stops:  # a parser knows only the usual one
            content = content.removesuffix(stop)
        return Message(
            role="assistant", content=content, reasoning_content=reasoning, tool_calls=parsed.get("tool_calls")
        )

    @cached_property
    def _has_reasoning(self) -> bool:
        return bool(REASONING_TAG.search(self._template))

    @cached_property
    def _stops(self) -> list[str]:
        return [self.renderer.decode([token]) for token in sorted(self.renderer.stop_ids)]

    @cached_property
    def _layouts(self) -> list[Any]:
        """transformers' response templates, to be tried in turn. The last reads a botched tool call as text."""
        layout = _known_layout(self.renderer) or _USUAL_TAGS
        fields = _without_calls(layout)["fields"]
        calls = {name: field for name, field in layout["fields"].items() if name == "tool_calls"}
        if "<|call|>" in self._stops and calls:
            calls = {"tool_calls": calls["tool_calls"] | {"open_pattern": _HARMONY_CALL}}
        return [load_response_template(layout | {"fields": each}) for each in (fields | calls, fields)]


def _without_calls(layout: dict[str, Any]) -> dict[str, Any]:
    return layout | {"fields": {name: field for name, field in layout["fields"].items() if name != "tool_calls"}}


def _prefix(layout: Any, opening: str) -> str:
    """Without its anchor the parser would read the end of the prompt as part of the reply."""
    return opening if layout.start_anchor_re.search(opening) else ""


def _known_layout(renderer: Renderer) -> dict[str, Any] | None:
    """TRL tells a family by the exact text of its template, so it is shown that text with the date not yet fixed."""
    from trl.chat_template_utils import add_response_schema  # slow to import, and most models have no use for it

    tokenizer, template = copy.copy(renderer.tokenizer), (renderer.text_format.template or "").strip()
    files = Path(str(distribution("trl").locate_file("trl/chat_templates"))).glob("*.jinja")
    shipped = (file.read_text(encoding="utf-8") for file in sorted(files))
    tokenizer.chat_template = next((text for text in shipped if pin_date(text).strip() == template), template)
    with suppress(ValueError):  # it does not know this one, and the tokenizer may have a layout of its own
        add_response_schema(tokenizer)
    return getattr(tokenizer, "response_template", None)
