"""A reply as it is sampled. Only what later tokens cannot change is given out, and no token is decoded often."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from prefloop.rendering.parsing import MALFORMED, ReplyParser, Tools
from prefloop.rendering.renderer import Renderer
from prefloop.spec.rows import Message

_BROKEN = "\ufffd"  # what the first bytes of a character decode to
_MOST_PENDING_TOKENS = 16
_CHARACTER_TOKENS = 3  # the most that a character which is not yet whole can have
_REASONING_FIELDS = ("reasoning_content", "thinking")


class TextStream:
    """Gives in pieces what `Renderer.decode_reply` gives, up to the first of the `stops`."""

    def __init__(self, renderer: Renderer, prompt_ids: Sequence[int], stops: Sequence[str] = ()) -> None:
        self._renderer, self._stops = renderer, stops
        self._context = renderer.reply_anchor(prompt_ids)
        self._pending: list[int] = []
        self._held = ""
        self._awaited = renderer.reply_markup if self._context else ""
        self._ended = False
        self.markup = ""
        """The template's own, which the policy wrote before the text."""
        self.closing = ""
        """The token that ended the reply, if one did."""

    def add(self, token: int) -> str:
        if self._ended:
            return ""
        if token in self._renderer.stop_ids:
            self.closing = self._renderer.decode([token])
            return self.end()
        self._pending.append(token)
        text = self._decode(self._pending)
        if not text.endswith(_BROKEN):
            return self._release(self._settle(len(self._pending), text))
        if len(self._pending) >= _MOST_PENDING_TOKENS:  # bytes that make no characters, or tokens that straddle them
            for count in range(len(self._pending) - _CHARACTER_TOKENS, 0, -1):
                if (start := self._decode(self._pending[:count])) + self._decode(self._pending[count:]) == text:
                    return self._release(self._settle(count, start))
        return ""

    def end(self) -> str:
        if self._ended:
            return ""
        self._ended = True
        return self._release(self._decode(self._pending))

    def _decode(self, ids: list[int]) -> str:
        decode = self._renderer.decode
        return decode(self._context + ids)[len(decode(self._context)) :]

    def _settle(self, count: int, text: str) -> str:
        self._context = self._renderer.anchor
        del self._pending[:count]
        return text

    def _release(self, new: str) -> str:
        text = self._held + new
        if self._awaited:
            if text.startswith(self._awaited):
                self.markup, text = self._awaited, text.removeprefix(self._awaited)
            elif self._awaited.startswith(text) and not self._ended:
                self._held = text
                return ""
            self._awaited = ""
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self._ended = True
            return text[: min(places)]
        safe = len(text) if self._ended else self._possible_stop(text)
        self._held = text[safe:]
        return text[:safe]

    def _possible_stop(self, text: str) -> int:
        """Where the earliest stop string may have begun."""
        places = range(max(len(text) - max(map(len, self._stops), default=0), 0), len(text))
        return next((at for at in places if any(stop.startswith(text[at:]) for stop in self._stops)), len(text))


@dataclass(frozen=True)
class Piece:
    reasoning: str = ""
    content: str = ""

    def __add__(self, other: "Piece") -> "Piece":
        return Piece(self.reasoning + other.reasoning, self.content + other.content)


class _Field:
    """The reasoning or the content. White space is held back, since a parser may strip it from either end."""

    def __init__(self) -> None:
        self.given: list[str] = []
        self._region_start = 0
        self._space = ""

    def open(self) -> None:
        self._region_start = len(self.given)

    def add(self, text: str, *, strip_start: bool) -> str:
        text = self._space + text
        text = text.lstrip() if strip_start and not self.given else text
        visible = text.rstrip()
        self._space = text[len(visible) :]
        self.given += [visible] if visible else []
        return visible

    def complete(self, final: str) -> str:
        """What `final` holds beyond what was given. Of a field that is written twice, a parser keeps the last."""
        if self.given:
            known = ("".join(self.given[start:]).lstrip() for start in (0, self._region_start))
            final = final.lstrip()
            final = next((final.removeprefix(each) for each in known if final.startswith(each)), "")
        self.given.append(final)
        return final


class MessageStream:
    """Gives a reply's reasoning and content in pieces, which `message` joins.

    From the start of a tool call the rest is held back: only the whole reply shows whether it is a call, or text.
    """

    def __init__(self, parser: ReplyParser, prompt_ids: Sequence[int], stops: Sequence[str], tools: Tools) -> None:
        self._parser, self._prompt_ids, self._tools = parser, prompt_ids, tools
        self._text = TextStream(parser.renderer, prompt_ids, stops)
        self._texts: list[str] = []
        self._has_parts = parser.expects_parts(tools)
        self._reader = parser.begin(prompt_ids, tools) if self._has_parts else None
        self._has_reasoned = False
        self._reasoning, self._content = _Field(), _Field()
        self._calls: Tools = None

    def add(self, ids: Sequence[int]) -> Piece:
        """Token by token, so that the result does not depend on how many arrive at once."""
        return sum((self._read(self._text.add(token)) for token in ids), Piece())

    def end(self) -> Piece:
        piece = self._read(self._text.end())
        if not self._has_parts:
            return piece
        text = "".join(self._texts)
        written = self._text.markup + text + self._text.closing
        parsed = self._parser.parse(self._prompt_ids, text, written, self._tools, calls=bool(self._tools))
        final = parsed or Message(role="assistant", content=text)
        self._calls = final.tool_calls
        reasoning = self._reasoning.complete((final.reasoning_content or "").strip())
        return piece + Piece(reasoning, self._content.complete(final.content))

    def whole(self) -> Piece:
        return Piece("".join(self._reasoning.given), "".join(self._content.given))

    def message(self) -> Message:
        whole = self.whole()
        reasoning = whole.reasoning or None
        return Message(role="assistant", content=whole.content, reasoning_content=reasoning, tool_calls=self._calls)

    def _read(self, text: str) -> Piece:
        if not text:
            return Piece()
        if not self._has_parts:
            self._content.given.append(text)
            return Piece(content=text)
        self._texts.append(text)
        try:
            events = self._feed(text)
        except MALFORMED:
            self._reader, events = None, []
        piece = Piece()
        for event in events:
            is_reasoning = event["field"] in _REASONING_FIELDS
            self._has_reasoned |= is_reasoning
            if not is_reasoning and event["field"] != "content":
                self._reader = None
                break
            field = self._reasoning if is_reasoning else self._content
            if event["type"] == "region_open":
                field.open()
            elif event["type"] == "region_chunk":
                given = field.add(event["text"], strip_start=self._has_reasoned)
                piece += Piece(reasoning=given) if is_reasoning else Piece(content=given)
        return piece

    def _feed(self, text: str) -> list[dict[str, Any]]:
        if self._reader is None:
            return []
        # The markup may open a field. A layout that does not know it takes it for text.
        opening = self._reader.feed(self._text.markup) if len(self._texts) == 1 else []
        return [event for event in opening if event["type"] != "region_chunk"] + self._reader.feed(text)
