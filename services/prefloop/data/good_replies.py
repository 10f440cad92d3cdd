"""What supervised tuning learns from, in each kind of row."""

from functools import lru_cache
from typing import Any

from prefloop.data.column_names import PART_NAMES, normalize
from prefloop.data.records import BadRow, Record
from prefloop.data.shapes.messages import has_role
from prefloop.data.shapes.transcripts import own_text
from prefloop.data.shapes.turns import as_messages, is_empty_reply, read_turns
from prefloop.data.shapes.values import is_number_like
from prefloop.spec.rows import Completion, LabelRow, PairRow, Prompt, Row, as_completion, message_text

# A number under one of these is a reference, a class or a flag. Under `output` it is one more reply among others.
_VAGUE_NAMES = ("answer", "assistant", "bot", "text", "completions")
_PLACES = {name: place for place, name in enumerate(PART_NAMES["completion"])}


def good_reply(row: Row) -> Completion | None:
    """The chosen side of a pair, a desirable completion, or the reply that a row of prompts keeps under `meta`."""
    if type(row) is PairRow:
        return row.chosen
    if type(row) is LabelRow:
        return row.completion if row.label else None
    if (column := reply_column(row.meta)) is None:
        return None
    value = row.meta[column]
    reply = _text(value, normalize(column), row) if isinstance(value, str) else _turns(value, row.prompt)
    return None if reply is None or is_empty_reply(reply) else reply


def has_earlier_reply(prompt: Prompt) -> bool:
    """A log that ends before its last reply still has the earlier ones to learn from."""
    turns = [] if isinstance(prompt, str) else prompt[1:]
    return any(turn.role == "assistant" and message_text(turn).strip() for turn in turns)


def reply_column(columns: Record) -> str | None:
    """The likeliest name alone counts: where a model's reply is empty, a reference answer does not stand in for it."""
    if columns.get("completion") is not None:
        return "completion"
    return next((name for name in _likeliest_first(tuple(columns)) if columns[name] is not None), None)


@lru_cache(maxsize=64)
def _likeliest_first(names: tuple[str, ...]) -> list[str]:
    return sorted((name for name in names if normalize(name) in _PLACES), key=lambda name: _PLACES[normalize(name)])


def _text(text: str, name: str, row: Row) -> str | None:
    if name in _VAGUE_NAMES and is_number_like(text):
        return None
    if name == "text" and any(turn.content.strip() in text for turn in as_messages(row.prompt)[-1:]):
        return None  # the whole sample, already written out
    return own_text(text, row.meta)


def _turns(value: Any, prompt: Prompt) -> Completion | None:
    """Only messages with roles. A list of bare texts holds reference answers, and so does one of several replies."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(map(has_role, items)):
        return None
    try:
        turns, lead = as_messages(read_turns(items, "reply")), as_messages(prompt)
    except (BadRow, ValueError):
        return None
    turns = turns[len(lead) :] if turns[: len(lead)] == lead else turns
    if not turns or turns[0].role != "assistant" or turns[-1].role != "assistant":
        return None
    return None if len(turns) > 1 and all(turn.role == "assistant" for turn in turns) else as_completion(turns)
