"""Signs that a shape, although it fits, leaves out or misreads something that the user meant to train on."""

from collections.abc import Iterator
from typing import Any

from prefloop.data.column_names import PART_NAMES, PASSAGES, REPLY_NOUNS, normalize, sided
from prefloop.data.good_replies import reply_column
from prefloop.data.records import quote, quote_all
from prefloop.data.shapes.cells import spells_messages, spells_structure
from prefloop.data.shapes.columns import Columns
from prefloop.data.shapes.labels_and_winners import WinnerReader, is_tie
from prefloop.data.shapes.messages import has_role
from prefloop.data.shapes.signs import ends_with_reply, is_prose, named_sides, replies_hold_prompt
from prefloop.data.shapes.text_lists import REPLY_PARTS, TextLists, texts_in
from prefloop.data.shapes.values import is_number_like, keyword
from prefloop.spec.intake import IntakeOptions

_CONTEXT_NAMES = (*PART_NAMES["input"], *PASSAGES)
_FURTHER_REPLIES = frozenset(name for side in "cd234" for name in sided(REPLY_NOUNS, side))


def unused_texts(columns: Columns) -> list[str]:
    taken = columns.parts.values()
    nested = [name for name in columns.nested if not any(f"{name}.".startswith(f"{one}.") for one in taken)]
    return [name for name in (*columns.unused(), *nested) if columns.share(name, is_prose) > 0.5]


def doubts(shape: str, columns: Columns, lists: TextLists | None) -> Iterator[str]:
    texts = unused_texts(columns)
    if "prompt" not in columns.parts:
        if texts and shape in ("pairs", "winner", "ranked", "labels") and not replies_hold_prompt(columns):
            holder = next((name for name in texts if columns.share(name, spells_structure) > 0.5), None)
            inside = f" In a table, prompt={holder[:100]}.KEY reaches into a cell's JSON." if holder else ""
            yield f"No prompt column was found. If it is one of {quote_all(texts)}, map it in `columns`.{inside}"
    elif "input" not in columns.parts.keys() | columns.refused:
        for name in texts:
            if normalize(name) in _CONTEXT_NAMES:
                yield f"The model will not see {quote(name)}. To add it to the prompt, map it to `input` in `columns`."
    if shape == "winner" and (further := [name for name in columns.unused() if normalize(name) in _FURTHER_REPLIES]):
        yield f"Only two replies are compared, and not {quote_all(further)}. To rank more, give them as one list."
    if shape == "pairs":
        yield from _ignored_winners(columns)
    yield from _written_out(columns, lists is not None)
    if shape == "prompts" and not (lists and lists.reading == "user_turns"):
        yield from _unjudged_replies(columns)


def _written_out(columns: Columns, lists_are_read: bool) -> Iterator[str]:
    lists = []
    for column in (columns.parts[part] for part in ("prompt", *REPLY_PARTS) if part in columns.parts):
        if any(isinstance(one, str) and spells_messages(one) for one in columns.values(column)):
            yield (
                f"{quote(column)} holds messages that are written out as text, and the model would read them with "
                "their brackets and quotes. If they are conversations, save them as lists, in JSON Lines."
            )
        elif (
            not lists_are_read and columns.share(column, lambda one: isinstance(one, str) and bool(texts_in(one))) > 0.5
        ):
            lists.append(column)
    if lists:
        yield (
            f"The model will read the lists in {quote_all(lists)} with their brackets and quotes. If each holds "
            "several texts, set `lists` to user_turns, alternating or rivals."
        )


def _ignored_winners(columns: Columns) -> Iterator[str]:
    """Two replies in no order were mapped to `chosen` and `rejected`, while another column says which one won."""
    if columns.given.keys().isdisjoint({"chosen", "rejected"}):
        return
    chosen, rejected = columns.parts["chosen"], columns.parts["rejected"]
    first, second = (rejected, chosen) if named_sides(rejected, chosen) else (chosen, rejected)
    sides = named_sides(first, second)
    winners = WinnerReader(IntakeOptions(), (first, second), sides)
    for name in columns.unused():
        values = [one for one in columns.values(name) if not is_tie(one)]
        places = [winners.peek(one) for one in values]
        if values and all(map(is_number_like, values)):
            is_named = any(word in normalize(name) for word in PART_NAMES["winner"])
            disagrees = 1 < len(set(map(keyword, values))) <= (7 if is_named else 3 if sides else 0)
        else:
            disagrees = 2 * places.count(None) < len(places) and int(first == chosen) in places
        if disagrees:
            yield (
                f"Warning: {quote(chosen)} was taken as the better reply in every row, but {quote(name)} seems to say "
                f"which one won. If so, many pairs are reversed: set `columns` to reply_a={first[:100]},"
                f"reply_b={second[:100]},winner={name[:100]}."
            )


def _may_be_reply(value: Any) -> bool:
    if isinstance(value, str):
        return not is_number_like(value)
    return has_role(value[0] if isinstance(value, list) else value)


def _unjudged_replies(columns: Columns) -> Iterator[str]:
    unused = columns.unused()
    is_log = columns.share(columns.parts["prompt"], ends_with_reply) > 0.5
    texts = [name for name in unused if columns.share(name, _may_be_reply) > 0]
    reply = columns.parts.get("completion") or (None if is_log else reply_column(dict.fromkeys(texts, "")))
    if reply or is_log:
        if others := [name for name in unused if name != reply]:
            yield (
                f"SFT takes every reply in {quote(reply or columns.parts['prompt'])} as a good one. If one of "
                f"{quote_all(others)} judges them, map it to `label` or `scores` in `columns`."
            )
    elif unused:
        yield (
            f"No preference was found; PPO and GRPO need none. If it is in {quote_all(unused)}, map that in `columns`, "
            "like chosen=a,rejected=b or completion=a,label=b. For good replies alone, map completion=a."
        )
