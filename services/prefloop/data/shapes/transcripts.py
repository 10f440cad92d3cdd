"""Conversations written as `Human:` and `Assistant:` paragraphs, which an upload and the reward server read alike."""

import os
import re
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import TypeVar, cast

from prefloop.data.records import Record
from prefloop.spec.rows import Completion, Message, Prompt

Reply = TypeVar("Reply", bound=Completion)

_HUMAN, _ASSISTANT = "\n\nHuman:", "\n\nAssistant:"
_START = re.compile(r"\s{0,4}Human:")
_OPEN_END = re.compile(r"\n\nAssistant: *\Z")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_ROLES = {"Human": "user", "Assistant": "assistant"}
_SPEAKERS = {"user": _HUMAN, "assistant": _ASSISTANT}
# A row's `meta` says that its messages were a transcript, and whether a space stood before the reply.
_MARK, _SPACED, _UNSPACED = "prompt_format", "transcript", "unspaced transcript"
# It holds the prompt itself where that is spaced in some other way than `_SPEAKERS` would write it.
_EXACT = "prompt_as_written"
_IRREGULAR = re.compile(r"\A(?!\n\nHuman: )|\n\n(?:Human|Assistant):(?:[^ ]|(?<=Assistant:) +\Z)")
_STEERLM_SPEAKER = re.compile(r"\n<extra_id_1>(Assistant|User)\n")
# A message costs a thousand bytes, and a cut keeps a conversation's end. Between these, the turns stay one message.
_FIRST_TURNS, _LAST_TURNS = 3, 20_000


def is_transcript(text: str) -> bool:
    return _START.match(text) is not None and _ASSISTANT in text


def is_strict_transcript(text: str) -> bool:
    """One that begins with an empty line, as in Anthropic's data. A prompt may begin with `Human:` by chance."""
    return text.startswith(_HUMAN) and _ASSISTANT in text


def is_open_transcript(text: str) -> bool:
    """A prompt that holds a transcript up to the assistant's turn."""
    return text.startswith(_HUMAN) and _OPEN_END.search(text) is not None


def parse_transcript(text: str) -> list[Message]:
    end = found.start() if (found := _OPEN_END.search(text)) else len(text)
    speakers = _SPEAKER.finditer(text, 0, end)
    first, last = list(islice(speakers, _FIRST_TURNS)), deque(speakers, _LAST_TURNS)
    if len(last) == _LAST_TURNS and last[0][1] == first[-1][1]:
        last.popleft()  # so that roles still alternate
    turns = [*first, *last]
    ends = [*(turn.start() for turn in turns[1:]), end]
    return [
        Message(role=_ROLES[turn[1]], content=text[turn.end() : end]) for turn, end in zip(turns, ends, strict=False)
    ]


def parse_steerlm(text: str) -> Prompt:
    """HelpSteer 2 writes a prompt's later turns between the markers of its own model. Any other text stays as it is."""
    if "<extra_id_1>" not in text:
        return text
    first, *rest = _STEERLM_SPEAKER.split(text, _LAST_TURNS)
    if not rest or rest[::2] != ["Assistant", "User"] * (len(rest) // 4) or "<extra_id_" in first:
        return text
    return [Message(role=("user", "assistant")[at % 2], content=said) for at, said in enumerate([first, *rest[1::2]])]


def split_whole(texts: Sequence[str]) -> tuple[str, list[str]] | None:
    """Whole transcripts as the open one that they share and the rest of each."""
    if not all(map(is_transcript, texts)):
        return None
    cut = os.path.commonprefix(texts).rfind(_ASSISTANT)  # noqa: RUF071 (character by character is what is wanted)
    end = cut + len(_ASSISTANT)
    return None if cut < 0 else (texts[0][:end], [text[end:] for text in texts])


def read_open(prompt: str, replies: Sequence[Reply], meta: Record) -> tuple[list[Message], list[Reply]]:
    """An open transcript's messages, and its replies' own text. `meta` notes how they were written."""
    first = replies[0] if replies else None
    is_spaced = first.startswith(" ") if isinstance(first, str) else not prompt.endswith(" ")
    meta.setdefault(_MARK, _SPACED if is_spaced else _UNSPACED)
    if _IRREGULAR.search(prompt):
        meta.setdefault(_EXACT, prompt)
    own = [one.removeprefix(" ") if isinstance(one, str) else one for one in replies]
    return parse_transcript(prompt), cast(list[Reply], own)


def own_text(reply: str, meta: Record) -> str:
    """A reply that was kept beside a transcript, without the space after the speaker's colon."""
    return reply.removeprefix(" ") if meta.get(_MARK) == _SPACED else reply


def as_written(prompt: Prompt, replies: Sequence[Reply], meta: Record) -> tuple[Prompt, Sequence[Reply]]:
    """The inverse of `read_open`. Any other row stays as it is, and so does one that holds more than text."""
    mark, texts = meta.get(_MARK), [reply for reply in replies if isinstance(reply, str)]
    if mark not in (_SPACED, _UNSPACED) or isinstance(prompt, str) or not prompt or prompt[0].role != "user":
        return prompt, replies
    if len(texts) < len(replies) or any(turn.role not in _SPEAKERS or not turn.is_plain for turn in prompt):
        return prompt, replies
    text = meta.get(_EXACT)
    if not isinstance(text, str) or parse_transcript(text) != prompt:  # the row may have had a history too
        text = "".join([*(part for turn in prompt for part in (_SPEAKERS[turn.role], " ", turn.content)), _ASSISTANT])
    return text, cast(list[Reply], [" " * (mark == _SPACED or reply.startswith(" ")) + reply for reply in texts])
