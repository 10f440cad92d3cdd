"""Leaves out the middle of a very long text before it is rendered, so that memory follows the limit and not the text.

A tokenizer needs some 200 bytes for each byte that it reads. A cut keeps at most the limit's worth of tokens at a
reply's start and at a prompt's end, so with more than that kept in those places, the cut gives the same ids.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from prefloop.rendering.codec import Codec
from prefloop.rendering.tokens import Tokens
from prefloop.spec.rows import Completion, Message, Prompt, message_text

WHOLE_CHARACTERS = 20_000
"""Up to this, or eight characters for each token of the limit, nothing is left out."""
_SPARE_TOKENS = 64  # between what is read and a seam, near which tokens may differ
# A run of one character, or of digits, is split into tokens from its start. A gap of whole periods keeps the split.
_PERIOD = 768
_FIRST_TURNS = 2  # a template looks at how a conversation begins, and may move its system message to the end
_TURN_CHARACTERS = 16  # stand for a turn's markers
MOST_REPLY_TURNS = 512
"""Messages in a reply beyond these are cut, since each is rendered behind all that precede it."""
_VISIBLE = re.compile(r"\S")
_LAST_VISIBLE = re.compile(r".*\S", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Gap:
    """What was left out."""

    share: float = 0
    """Characters left out for each that was kept."""
    may_matter: bool = False
    """Whether the model might have read some of it, though what was kept fits the limit."""

    def tokens(self, kept: int, cut: int) -> int:
        """An estimate, at the rate of the `kept` tokens. Where none of those was `cut`, the template drops the gap."""
        return math.ceil(max(kept, 1) * self.share) if cut or self.may_matter else 0


NO_GAP = Gap()


def with_gaps(text: Tokens, prompt: Gap, reply: Gap = NO_GAP) -> Tokens:
    """Count what was left out of a text's prompt and reply as cut."""
    if not (prompt.share or reply.share):
        return text
    return replace(
        text,
        prompt_cut=text.prompt_cut + prompt.tokens(text.reply_start + text.prompt_cut, text.prompt_cut),
        reply_cut=text.reply_cut + reply.tokens(text.reply_length + text.reply_cut, text.reply_cut),
    )


class Abridger:
    def __init__(self, codec: Codec, limit: int, tags: Iterable[str]) -> None:
        """The template may keep only what precedes or follows one of `tags`."""
        self._codec, self._tags = codec, sorted(tags)
        self._enough = limit + _SPARE_TOKENS
        self._whole = max(WHOLE_CHARACTERS, 8 * limit)
        self._widest = max(64_000, 32 * self._enough)

    def text(self, text: str) -> tuple[str, Gap]:
        if len(text) <= self._whole:
            return text, NO_GAP
        spans, is_thin = [], False
        for place in self._places(text):
            (before, thin_before), (after, thin_after) = self._reach(text, place, -1), self._reach(text, place, 1)
            spans.append((before, after))
            is_thin |= thin_before or thin_after
        pieces, done = [], 0
        for start, end in sorted(spans):
            pieces.append(text[done + max(start - done, 0) // _PERIOD * _PERIOD : end])
            done = max(done, end)
        kept = "".join(pieces)
        return kept, Gap(len(text) / len(kept) - 1, is_thin and len(kept) < len(text))

    def prompt(self, prompt: Prompt) -> tuple[Prompt, Gap]:
        if isinstance(prompt, str):
            return self.text(prompt)
        if (size := _size(prompt)) <= self._whole:
            return prompt, NO_GAP
        start = self._last_turns(prompt)
        return self._kept([*prompt[:_FIRST_TURNS], *prompt[start:]], size, has_gap=start > _FIRST_TURNS)

    def reply(self, reply: Completion) -> tuple[Completion, Gap]:
        """One of several turns keeps its first ones, and still ends with the assistant's."""
        if isinstance(reply, str):
            return self.text(reply)
        if (size := _size(reply)) <= self._whole and len(reply) <= MOST_REPLY_TURNS:
            return reply, NO_GAP
        end = self._enough_of(reply[:MOST_REPLY_TURNS])
        own = [at for at, turn in enumerate(reply[:MOST_REPLY_TURNS], 1) if turn.role == "assistant"]
        end = next((at for at in own if at >= end), max(own, default=end))
        return self._kept(reply[:end], size, has_gap=end < len(reply))

    def _kept(self, turns: list[Message], size: int, *, has_gap: bool) -> tuple[list[Message], Gap]:
        kept = []
        for turn in turns:
            texts = {
                name: self.text(text) for name in ("content", "reasoning_content") if (text := getattr(turn, name))
            }
            has_gap |= any(gap.may_matter for _, gap in texts.values())
            kept.append(turn.model_copy(update={name: text for name, (text, _) in texts.items()}))
        return kept, Gap(size / _size(kept) - 1, has_gap)

    def _places(self, text: str) -> set[int]:
        """Where the text may begin or end once a template has trimmed it, or split it at a tag."""
        places = {0, len(text)}
        for tag in self._tags:
            places |= {place + len(tag) for place in (text.find(tag), text.rfind(tag)) if place >= 0}
        places |= {found.start() for place in places if (found := _VISIBLE.search(text, place))}
        return places | ({found.end()} if (found := _LAST_VISIBLE.match(text)) else set())

    def _reach(self, text: str, place: int, direction: int) -> tuple[int, bool]:
        """How far from `place` there are enough tokens, and whether the search gave up first."""
        width = self._enough
        while 0 < (far := place + direction * width) < len(text):
            if self._count(text[min(place, far) : max(place, far)]) >= self._enough:
                return far, False
            if width >= self._widest:
                return far, True
            width *= 2
        return min(max(far, 0), len(text)), False

    def _last_turns(self, turns: list[Message]) -> int:
        """Where enough turns begin. An even number is left out, so that roles still alternate."""
        start = len(turns) - self._enough_of(turns[: _FIRST_TURNS - 1 : -1])
        start = max(start - (start - _FIRST_TURNS) % 2, _FIRST_TURNS)
        while start > _FIRST_TURNS and turns[start].role == "tool":  # a template may look for the call
            start -= 2
        return start

    def _enough_of(self, turns: list[Message]) -> int:
        """How many of the first `turns` hold enough tokens."""
        tokens = characters = 0
        for count, turn in enumerate(turns, 1):
            text, _ = self.text(turn.content)
            characters += len(text)
            for tag in self._tags:  # an earlier turn's reasoning is usually dropped
                text = text.rpartition(tag)[2]
            tokens += 1 + self._count(text.strip())
            if tokens >= self._enough or characters >= 4 * self._widest:
                return count
        return len(turns)

    def _count(self, text: str) -> int:
        return len(self._codec.encode([text])[0])


def _size(turns: list[Message]) -> int:
    return sum(len(message_text(turn)) + _TURN_CHARACTERS for turn in turns)
