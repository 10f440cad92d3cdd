"""Lists and messages that were written into a table's cells, as JSON or as Python prints them."""

import ast
import json
import re
import warnings
from typing import Any

from prefloop.data.column_names import PART_NAMES, REPLY_NOUNS, normalize
from prefloop.data.limits import MIB, Limits
from prefloop.data.records import BadRow, Record, quote

_FIRST_KEYS = "role|content|from|value|messages|tools|tool_calls|function_call|reasoning|reasoning_content|thinking"
_MESSAGES = re.compile(rf"""\s*+\[?\s*+\{{\s*["']({_FIRST_KEYS})["']\s*:""")
_STRUCTURE = re.compile(r"""\s*+(\[|\{\s*+["'}])""")
_LIST = re.compile(r"\s*\[.*\]\s*", re.DOTALL)
_LIST_COLUMNS = frozenset(
    name
    for part in ("replies", "scores", "ranks", "history")
    for name in PART_NAMES[part]
    if name not in REPLY_NOUNS[:6]  # a single reply may well be a JSON list
) | {"conversation", "conversations", "messages"}


def structured_columns(sample: list[Record], given: dict[str, str]) -> list[str]:
    """The columns in which every sampled cell is a list of messages, a list where one is expected, or what a
    dotted name in `given` leads into.
    """
    named = {normalize(given.get(part, "")) for part in ("replies", "scores", "ranks", "history")} - {""}
    columns = []
    for name in dict.fromkeys(name for record in sample for name in record):
        cells = [cell for record in sample if isinstance(cell := record.get(name), str) and cell.strip()]
        expects_list = normalize(name) in _LIST_COLUMNS or normalize(name) in named
        is_entered = any(one.startswith(f"{name}.") and one not in sample[0] for one in given.values())
        fits = spells_structure if is_entered else _LIST.fullmatch if expects_list else spells_messages
        if cells and all(map(fits, cells)):
            columns.append(name)
    return columns


def spells_structure(cell: Any) -> bool:
    return isinstance(cell, str) and _STRUCTURE.match(cell) is not None


def spells_messages(cell: str) -> bool:
    return _MESSAGES.match(cell) is not None and re.search(r"""["'](role|from)["']\s*:""", cell) is not None


def decode_cells(record: Record, columns: list[str], line: int, limits: Limits) -> Record | BadRow:
    for column in columns:
        if isinstance(cell := record.get(column), str) and cell.lstrip().startswith(("[", "{")):
            try:
                record[column] = decode(cell)
            except ValueError:
                return BadRow("invalid_json", f"The list in its column {quote(column)} is not valid JSON.")
            limits.check_nesting(record[column], "row", line)
    return record


def decode(cell: str) -> Any:
    """Raises ValueError for text that is neither JSON nor a Python literal."""
    try:
        return _decode(cell)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("not a literal") from error


def _decode(cell: str) -> Any:
    try:
        return json.loads(cell, strict=False)
    except ValueError:
        if len(cell) > MIB:  # Python's parser needs hundreds of bytes for each character
            raise
    # NumPy prints an array without commas, and Python would join its texts into one.
    tokens = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.+-]+|\S""", cell)
    source = "".join(
        f",{token}" if before[-1] not in "[{(,:" and token not in "]}),:" else token
        for before, token in zip(["[", *tokens], tokens, strict=False)
    )
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(source)
