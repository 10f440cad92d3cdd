"""Lists of bare texts, which do not say who speaks: a user's turns, the answers to them, a dialogue, or rivals."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prefloop.data.column_names import CONVERSATIONS, normalize
from prefloop.data.records import BadRow, Record, quote
from prefloop.data.shapes.cells import decode
from prefloop.data.shapes.columns import Columns, reach
from prefloop.data.shapes.turns import is_turn
from prefloop.spec.intake import ListReading

REPLY_PARTS = ("chosen", "rejected", "reply_a", "reply_b", "completion")
_USER_TURNS = ("turns", "prompts", "questions")
_WRITTEN_OUT = re.compile(r"""\s*\[\s*(["']|null|None)""")


def texts_in(value: Any) -> list[Any] | None:
    """The list of texts that a value is, or that it spells. An answer that never came is null."""
    if isinstance(value, str) and _WRITTEN_OUT.match(value):
        with suppress(ValueError):
            value = decode(value)
    is_texts = isinstance(value, list) and value and all(one is None or isinstance(one, str) for one in value)
    return value if is_texts else None


@dataclass(frozen=True)
class TextLists:
    """Rewrites a record's lists so that they say who speaks."""

    reading: ListReading
    note: str | None = None

    def rewrite(self, fields: Record, meta: Record) -> None:
        parts = [part for part in REPLY_PARTS if part in fields]
        if self.reading == "user_turns":
            _as_conversations(fields, parts, meta)
        elif self.reading != "text":
            for part in parts if self.reading == "rivals" else fields.keys() & {"prompt", *parts}:
                fields[part] = texts_in(fields[part]) or fields[part]


def _as_conversations(fields: Record, parts: list[str], meta: Record) -> None:
    if (questions := texts_in(fields.get("prompt"))) is None:
        if isinstance(prompt := fields.get("prompt"), str) and _WRITTEN_OUT.match(prompt):
            raise BadRow("invalid_json", "Its list of the user's turns is not valid JSON.")
        if not any(texts_in(fields[part]) for part in parts):
            return
        questions = [prompt]
    if not parts:  # a later turn makes no sense without the reply before it
        fields["prompt"] = questions[:1]
        meta |= {"later_turns": questions[1:]} if questions[1:] else {}
        return
    del fields["prompt"]
    for part in parts:
        answers = texts_in(value := fields[part])
        if answers is None and isinstance(value, str) and not _WRITTEN_OUT.match(value):
            answers = [value]
        if answers is None or len(answers) != len(questions):
            raise BadRow("wrong_type", f"It has {len(questions)} turn(s) of the user, and not as many answers.")
        fields[part] = [text for exchange in zip(questions, answers, strict=True) for text in exchange]


def find_text_lists(shape: str, columns: Columns, given: ListReading | None) -> TextLists | None:
    if given is not None:
        return TextLists(given)
    column = columns.parts.get("prompt")
    if column is None or columns.share(column, lambda one: texts_in(one) is not None) <= 0.5:
        return None
    replies = [columns.parts[part] for part in REPLY_PARTS if part in columns.parts]
    if shape == "winner" and replies and _answer_each_turn(columns, column, replies):
        return TextLists(
            "user_turns",
            f"The lists in {quote(column)} were read as the user's turns, and those in the replies' columns as the "
            "answers to them. If the brackets belong to the text, set `lists=text`.",
        )
    name = normalize(column)
    lengths = {len(one) for one in columns.values(column) if isinstance(one, list)}
    ends_unasked = name not in CONVERSATIONS and any(length % 2 == 0 for length in lengths)
    if shape == "prompts" and not replies and (name in _USER_TURNS or ends_unasked):
        return TextLists(
            "user_turns",
            f"The lists in {quote(column)} were read as the user's turns: the first is the prompt, and the others are "
            "kept as `later_turns`. If the user and the assistant take turns, set `lists=alternating`.",
        )
    if max(lengths, default=0) > 1:
        return TextLists(
            "text",
            f"The lists in {quote(column)} name no speakers, and were read as the user and the assistant in turn. If "
            "all are the user's, set `lists=user_turns`.",
        )
    return None


def _answer_each_turn(columns: Columns, prompt: str, replies: list[str]) -> bool:
    lengths = [{len(texts_in(reach(record, name)) or ()) for name in (prompt, *replies)} for record in columns.sample]
    return 2 * sum(len(one) == 1 and one != {0} for one in lengths) > len(lengths)


def holds_rivals(fields: Record) -> bool:
    """Whether `chosen` or `rejected` lists several replies, as against the turns of one conversation."""
    chosen, rejected, prompt = fields["chosen"], fields["rejected"], fields.get("prompt")
    lists = [one for one in (chosen, rejected) if isinstance(one, list) and len(one) > 1]
    if prompt is None or not lists or any(is_turn(one[0]) or texts_in(one[0]) is one[0] for one in lists):
        return False
    if isinstance(prompt, list) and texts_in(prompt) and all(len(one) == len(prompt) for one in lists):
        return False  # they may as well answer one turn each
    if len(lists) == 2 and isinstance(chosen[0], str) and chosen[0] == rejected[0]:
        return isinstance(prompt, str) and not any(prompt.strip() in str(one) for one in chosen)
    return True


def as_rivals(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value and not is_turn(value[0]) else [value]
