"""What the first records' values say about a column: that it holds prompts, a conversation, rivals or votes."""

from typing import Any

from prefloop.data.column_names import CONVERSATIONS, PART_NAMES, PASSAGES, SIDES, normalize, sided
from prefloop.data.records import BadRow
from prefloop.data.shapes import turns
from prefloop.data.shapes.columns import Columns, reach
from prefloop.data.shapes.messages import usual_role
from prefloop.data.shapes.text_lists import REPLY_PARTS
from prefloop.data.shapes.transcripts import is_open_transcript, is_transcript

CONTEXT = {"prompt", "system", "input", "history", "tools", "chat_template_kwargs"}
"""The parts that any shape has a place for."""

Sides = tuple[str, str, tuple[str, str] | None]
"""Two rival columns, and how their names end."""


def find_prompt(columns: Columns) -> str | None:
    """A column named `prompt` wins, unless it only repeats part of a conversation in another column."""
    conversation = columns.find("prompt", CONVERSATIONS, fits=is_conversation)
    plain = columns.find("prompt", ["prompt"])
    if conversation and plain:
        has_reply = columns.parts.keys() - CONTEXT - {"label"}
        return plain if has_reply and columns.share(conversation, ends_with_reply) > 0.5 else conversation
    if conversation or plain:
        return conversation or plain
    found = columns.find("prompt", [name for name in PART_NAMES["prompt"] if name not in CONVERSATIONS[:3]])
    if found and normalize(found) == "user":  # beside a message, it says who wrote that
        return columns.find("prompt", ["message", "text"]) or found
    return found or columns.find("prompt")


def find_nested_prompt(columns: Columns) -> str | None:
    """For replies that have no prompt beside them, and none in them."""
    if "prompt" in columns.parts or replies_hold_prompt(columns):
        return None
    names = [name for name in (*PART_NAMES["prompt"], *PASSAGES) if name not in ("user", "human")]
    found = columns.with_nested().find("prompt", names, fits=lambda one: is_prose(one) or is_conversation(one))
    if found is None or found in columns.names:
        return None
    texts = [(reach(record, found), reach(record, name)) for record in columns.sample for name in _replies(columns)]
    repeats = sum(isinstance(prompt, str) and isinstance(reply, str) and prompt in reply for prompt, reply in texts)
    return None if 2 * repeats > len(texts) else found


def _replies(columns: Columns) -> list[str]:
    return [columns.parts[part] for part in REPLY_PARTS if part in columns.parts]


def replies_hold_prompt(columns: Columns) -> bool:
    def holds(reply: Any) -> bool:
        return is_conversation(reply) and (isinstance(reply, str) or len(reply) > 1)

    return any(columns.share(name, holds) > 0.5 for name in _replies(columns))


def is_prose(value: Any) -> bool:
    """As against an id or a tag. Some scripts have no spaces."""
    return isinstance(value, str) and (" " in value or len(value) > (80 if value.isascii() else 10))


def is_conversation(value: Any) -> bool:
    if isinstance(value, str):
        return is_transcript(value)
    return isinstance(value, list) and turns.is_turn(value[0])


def ends_with_reply(value: Any) -> bool:
    if isinstance(value, str):
        return is_transcript(value) and not is_open_transcript(value)
    try:
        return turns.as_messages(turns.read_turns(value, "prompt"))[-1].role == "assistant"
    except (BadRow, IndexError, ValueError):
        return False


def is_reply_list(value: Any) -> bool:
    """Several rival replies, as against the turns of one conversation."""
    if not isinstance(value, list) or len(value) < 2:
        return False
    roles = (one.get("role", one.get("from")) for one in value if isinstance(one, dict))
    return not any(usual_role(str(role)) in ("user", "tool") for role in roles)


def find_sides(columns: Columns, part: str, nouns: tuple[str, ...]) -> Sides | None:
    for noun in nouns:
        for sides in SIDES if noun else SIDES[:1]:
            names = [sided((noun,), side) if noun else (side,) for side in sides]
            first, second = columns.find(f"{part}_a", names[0]), columns.find(f"{part}_b", names[1])
            if first and second:
                return first, second, named_sides(first, second) or (None if f"{part}_a" in columns.given else sides)
    return None


def named_sides(first: str, second: str) -> tuple[str, str] | None:
    return next((one for one in SIDES if all(map(str.endswith, map(normalize, (first, second)), one))), None)
