"""Signs that a shape, although it fits, leaves out or misreads something that the user meant to train on."""

from collections.abc import Iterator

from prefloop.data.column_names import ALIASES, REPLY_NOUNS, normalize, sided
from prefloop.data.records import quote, quote_all
from prefloop.data.shapes.cells import spells_messages
from prefloop.data.shapes.columns import Columns

_CONTEXT_NAMES = (*ALIASES["input"], "passage", "document", "article")
_FURTHER_REPLIES = frozenset(name for side in "cd234" for name in sided(REPLY_NOUNS, side))
_TEXT_PARTS = ("prompt", "chosen", "rejected", "completion", "reply_a", "reply_b")


def doubts(shape: str, columns: Columns) -> Iterator[str]:
    """Notes for the report, once every part has its column."""
    unused = columns.unused()
    texts = [name for name in unused if columns.share(name, lambda one: isinstance(one, str) and " " in one) > 0.5]
    if "prompt" not in columns.parts:
        if texts and shape in ("pairs", "winner", "ranked", "labels"):
            yield f"No prompt column was found. If it is one of {quote_all(texts)}, map it in `columns`."
    elif "input" not in columns.parts.keys() | columns.refused:
        for name in texts:
            if normalize(name) in _CONTEXT_NAMES:
                yield f"The model will not see {quote(name)}. To add it to the prompt, map it to `input` in `columns`."
    if shape == "winner" and (further := [name for name in unused if normalize(name) in _FURTHER_REPLIES]):
        yield f"Only two replies are compared, and not {quote_all(further)}. To rank more, give them as one list."
    for part in _TEXT_PARTS:
        column = columns.parts.get(part)
        if column and any(isinstance(one, str) and spells_messages(one) for one in columns.values(column)):
            yield (
                f"{quote(column)} holds messages that are written out as text, and the model would read them with "
                "their brackets and quotes. If they are conversations, save them as lists, in JSON Lines."
            )
