"""Makes a conversation that another trainer has rendered end as the template ends it, where the head was trained.

Such a trainer sends its generation prompt and the sampled tokens. Those stop at the first closing token or at a length
limit, and lack whatever the template puts into a finished turn, such as an empty `<think>`.
"""

import os
import re
from collections.abc import Callable, Iterable

from prefloop.rendering.templates.sandbox import Chat, TemplateFailed, plain_chat

PROBE_PROMPT = "Question7310"
PROBE_REPLY = "Answer4592"
REASONING_TAG = re.compile(r"[<\[][\w|/:]{0,20}(?:think|thought|reason|channel)[\w|/]{0,20}[>\]]", re.IGNORECASE)
_NEXT_PROMPT = "Followup2861"


class Finisher:
    """Learns from probes how the template writes a last turn: `header`, an opening, the reply and `closing`."""

    def __init__(
        self, render: Callable[[Chat], str], turn_token: re.Pattern[str], stops: Iterable[str], bos: str | None
    ) -> None:
        self._render, self._turn_token = render, turn_token
        question = [("user", PROBE_PROMPT)]
        exchange = [*question, ("assistant", PROBE_REPLY)]
        whole = render(plain_chat(exchange, False))
        asked = render(plain_chat(question, True)).rpartition(PROBE_PROMPT)[2]
        answered, _, self.closing = whole.rpartition(PROBE_PROMPT)[2].partition(PROBE_REPLY)
        try:
            longer = render(plain_chat([*exchange, ("user", _NEXT_PROMPT)], True))
        except TemplateFailed:
            longer = ""
        self._next_turn = longer.partition(PROBE_REPLY)[2].partition(_NEXT_PROMPT)[0]
        self.bos = bos if bos and whole.startswith(bos) else ""

        openings = [REASONING_TAG.split(text)[0] for text in (asked, answered)]
        self._header = os.path.commonprefix(openings)  # noqa: RUF071 (character by character is what is wanted)
        if self._next_turn.startswith(self._header):  # there is no generation prompt to tell the roles apart
            self._header, asked = openings[1], answered
        self._asked, self._answered = asked.removeprefix(self._header), answered.removeprefix(self._header)
        # A generation prompt may open reasoning, close it, or leave it to a finished turn, as Qwen3's does.
        tags = REASONING_TAG.findall(self._asked)
        self.thinks = len(tags) % 2 == 1 and "/" not in tags[-1] if tags else bool(REASONING_TAG.search(self._answered))

        first = turn_token.search(self.closing)
        least = max(first.end() if first else len(self.closing.rstrip()), 1)
        self._closings = [self.closing[:length] for length in range(len(self.closing), least - 1, -1)]
        self._stops = [*self._closings, *filter(None, stops)]

    def find_last_turn(self, text: str) -> int | None:
        """Where the assistant's last turn begins, after its header. None where the text is not in this template."""
        place = text.rfind(self._header, 0, len(text) - len(_ending(text, self._closings)))
        return place + len(self._header) if place >= 0 and self._header.strip() else None

    def complete(self, text: str) -> str:
        """Add the rest of a closing that has begun."""
        begun = _ending(text, self._closings)
        return text + self.closing[len(begun) :] if begun else text

    def finish(self, turn: str) -> str:
        """A last turn as the template writes its reply. One of several parts only has its closing completed."""
        openings = [opening for opening in (self._asked, self._answered) if turn.startswith(opening)]
        opening = max(openings, key=len, default="")
        reply = turn[len(opening) :]
        end = len(reply)
        while stop := _ending(reply, self._stops, end):
            end -= len(stop)
        reply = reply[:end]
        if turn in ("", self._asked) or (self._next_turn.strip() and self._next_turn in reply):
            return turn  # it has no reply yet, or a user's turn follows
        if self._turn_token.search(reply):
            return self.complete(turn)
        closed = opening + reply + self.closing
        if not openings or (closed == turn and self.closing[-1:].isspace()):  # no sampler stops at white space
            return closed
        # Some templates leave it to the content to open the reasoning that their generation prompt opens.
        if REASONING_TAG.search(opening) and REASONING_TAG.search(reply) and self._written(opening + reply) == closed:
            return closed
        written = self._written(reply)
        # A template that takes reasoning only apart from the content would put an empty one before the reply's own.
        has_reasoned = any(tag in reply for tag in REASONING_TAG.findall(self._answered)[-1:])
        return closed if written is None or (has_reasoned and reply.strip() in written) else written

    def _written(self, reply: str) -> str | None:
        try:
            whole = self._render(plain_chat([("user", PROBE_PROMPT), ("assistant", reply)], False))
        except TemplateFailed:
            return None
        _, found, written = whole.partition(PROBE_PROMPT + self._header)
        return written if found else None

    def openings(self, turn: str) -> list[str]:
        """What may precede the reply in a finished turn."""
        return [self._asked] if turn.startswith(self._asked) else [self._asked, self._answered]


def _ending(text: str, candidates: list[str], end: int | None = None) -> str:
    return next((candidate for candidate in candidates if text.endswith(candidate, 0, end)), "")
