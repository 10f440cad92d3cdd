"""A sampled reply as a message: its reasoning, its answer and its tool calls. TRL knows how each family writes them."""

import copy
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from transformers.utils.chat_parsing import parse_response
from transformers.utils.chat_parsing.response_templates import load_response_template

from prefloop.modeling.sampling.requests import Sample
from prefloop.rendering.chat import opens_reasoning
from prefloop.rendering.finishing import REASONING_TAG
from prefloop.rendering.formats import pin_date
from prefloop.rendering.renderer import Renderer
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Message, Row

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


@lru_cache(maxsize=1)
def reply_parser(renderer: Renderer) -> "ReplyParser":
    return ReplyParser(renderer)


class ReplyParser:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._template = renderer.text_format.template or ""

    def reply(self, row: Row, sample: Sample) -> Reply:
        """One with neither reasoning nor a tool call stays exactly as it was written."""
        text = sample.reply_text(self._renderer)
        if not (row.tools or self._has_reasoning):
            return Reply(row, text)
        opening, written = map(self._renderer.decode, (sample.prompt_ids[-_OPENING_TOKENS:], sample.reply_ids))
        if opens_reasoning(opening) and _CLOSE not in text:  # DeepSeek-R1's layout would call this an answer
            return Reply(row, text, Message(role="assistant", content="", reasoning_content=text))
        for layout in self._layouts:
            with suppress(ValueError, TypeError, KeyError, RecursionError):  # as on a tool call that is not JSON
                # Without its anchor the parser would read the end of the prompt as part of the reply.
                prefix = opening if layout.start_anchor_re.search(opening) else ""
                parsed = parse_response(sample.before_stop(written), layout, prefix=prefix, tools=row.tools)
                return Reply(row, text, self._message(parsed, text))
        return Reply(row, text)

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
        return [self._renderer.decode([token]) for token in sorted(self._renderer.stop_ids)]

    @cached_property
    def _layouts(self) -> list[Any]:
        """transformers' response templates, to be tried in turn. The last reads a botched tool call as text."""
        layout = _known_layout(self._renderer) or _USUAL_TAGS
        fields = {name: field for name, field in layout["fields"].items() if name != "tool_calls"}
        calls = {name: field for name, field in layout["fields"].items() if name == "tool_calls"}
        if "<|call|>" in self._stops and calls:
            calls = {"tool_calls": calls["tool_calls"] | {"open_pattern": _HARMONY_CALL}}
        return [load_response_template(layout | {"fields": each}) for each in (fields | calls, fields)]


def _known_layout(renderer: Renderer) -> dict[str, Any] | None:
    """TRL tells a family by the exact text of its template, so it is shown that text with the date not yet fixed."""
    from trl.chat_template_utils import add_response_schema  # slow to import, and most jobs have no use for it

    tokenizer, template = copy.copy(renderer.tokenizer), (renderer.text_format.template or "").strip()
    files = Path(str(distribution("trl").locate_file("trl/chat_templates"))).glob("*.jinja")
    shipped = (file.read_text(encoding="utf-8") for file in sorted(files))
    tokenizer.chat_template = next((text for text in shipped if pin_date(text).strip() == template), template)
    with suppress(ValueError):  # it does not know this one, and the tokenizer may have a layout of its own
        add_response_schema(tokenizer)
    return getattr(tokenizer, "response_template", None)
