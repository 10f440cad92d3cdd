"""Options for reading a file or a hub data set. None is needed unless the data is ambiguous."""

import codecs
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from prefloop.spec.base import Strict, suggest

PART_GROUPS = {
    "What was asked": {
        "prompt": "A text, or a conversation.",
        "system": "The system message.",
        "input": "Follows the prompt, after an empty line.",
        "history": "Earlier turns.",
        "tools": "The tools that may be called.",
        "chat_template_kwargs": "Options for the chat template.",
    },
    "A better and a worse reply": {
        "chosen": "The better reply, in every row.",
        "rejected": "The worse reply, in every row.",
        "margin": "By how much the better reply won.",
    },
    "One reply": {
        "completion": "The reply. With no label or score, it counts as good.",
        "label": "Whether the reply is good or bad.",
    },
    "Two replies and a verdict": {
        "reply_a": "The first reply.",
        "reply_b": "The second reply.",
        "winner": "Which reply won. Each rater may have a column.",
        "score_a": "The first reply's score.",
        "score_b": "The second reply's score.",
    },
    "Ranked replies": {
        "replies": "A list of rivals: best first, unless scores or ranks order them.",
        "scores": "Higher is better.",
        "ranks": "Lower is better.",
    },
}
PARTS = tuple(part for group in PART_GROUPS.values() for part in group)
"""The parts that `columns` can give to a column."""

FileFormat = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx", "text"]
ListReading = Literal["user_turns", "alternating", "rivals", "text"]


def parse_columns(value: Any) -> Any:
    """A command line or a form gives `chosen=a,rejected=b`, or the same as a JSON object."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{") and len(value) < 10_000:
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError("This is not a JSON object. Write it like chosen=a,rejected=b") from None
    columns: dict[str, str] = {}
    part = None
    for piece in value.split(",") if value.strip() else []:
        if "=" in piece:
            part, column = (side.strip() for side in piece.split("=", 1))
            columns[part] = column
        elif part is None:
            raise ValueError("Write each as part=column, like chosen=a,rejected=b")
        elif piece.strip():
            columns[part] += f",{piece}"  # a comma inside a column's name
    return columns


def _read_columns(value: Any) -> Any:
    """YAML and JSON read a column's number as a number."""
    value = parse_columns(value)
    if not isinstance(value, dict):
        return value
    return {part: str(column) if type(column) is int else column for part, column in value.items()}


def _check_parts(columns: dict[str, str]) -> dict[str, str]:
    for part, column in columns.items():
        if part not in PARTS:
            swapped = f"The part comes first: {column}={part[:80]}" if column in PARTS else suggest(part, PARTS)
            raise ValueError(f"{part[:80]!a} is not a part that a column can play. {swapped}")
    return columns


def _split_commas(value: Any) -> Any:
    """Lists also come as `a,b`. YAML reads 0 and 1 as numbers and yes and no as booleans."""
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(one, str | int | float) for one in values):
        return value
    return [piece.strip() for one in values for piece in str(one).split(",") if piece.strip()]


def _check_winner_values(values: list[str]) -> list[str]:
    if len(values) == 1 or len({value.casefold() for value in values}) < len(values):
        raise ValueError("Give two different values, for the first reply and for the second, like 0,1")
    return values


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!a} is not a text encoding. Use a name like utf-8, utf-16 or cp1252") from None
    return name


def _parse_delimiter(value: Any) -> Any:
    return "\t" if value in ("tab", "\\t") else value


Values = Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=100), BeforeValidator(_split_commas)]


class IntakeOptions(Strict):
    columns: Annotated[dict[str, str], BeforeValidator(_read_columns), AfterValidator(_check_parts)] = {}
    """Which column plays which part, where that is not detected: `chosen=a,rejected=b`. A dot reaches into a nested
    record, `winner=a+b+c` names several raters, and `label=` gives a part to no column. The parts are prompt, system,
    input, history, tools, chat_template_kwargs, chosen, rejected, margin, completion, label, reply_a, reply_b, winner,
    score_a, score_b, replies, scores and ranks."""
    format: FileFormat | None = None
    """The file's format. Left out: told from its content and name."""
    encoding: Annotated[str, Field(max_length=40), AfterValidator(_check_encoding)] | None = None
    """The text encoding. Left out: told from the content, and named in the report."""
    delimiter: Annotated[str, Field(pattern='^[^"\r\n]$'), BeforeValidator(_parse_delimiter)] | None = None
    """The character between a table's cells, or `tab`. Left out: comma, semicolon, tab and bar are told apart."""
    sheet: str | None = Field(None, max_length=200)
    """The workbook's sheet, by name. Needed where several sheets hold data."""
    header: bool = True
    """Whether a table's first row names its columns. Without one they are numbered from 1: `prompt=1,completion=2`."""
    lists: ListReading | None = None
    """What a list of bare texts holds: `user_turns` (a reply's list then answers them one by one), the user and the
    assistant `alternating`, or `rivals` for one prompt. `text` keeps a cell's brackets. Left out: detected."""
    languages: Values = []
    """Keep only rows, or oasst1 messages, whose `lang` or `language` is one of these: `en,de`."""
    winner_values: Annotated[Values, AfterValidator(_check_winner_values)] = []
    """The winner column's value for the first reply, then for the second, then any that mean a tie: `0,1`. For a
    signed strength, `negative,positive` or the reverse."""
    desirable: Values = []
    """Label values that mean a good reply, besides the usual spellings: `4,5`."""
    undesirable: Values = []
    """Label values that mean a bad reply, besides the usual spellings: `1,2`."""
    unknown_labels: Literal["error", "skip"] = "error"
    """What a label or winner that is blank or cannot be read does: refuse the file, or leave its row out."""
    bad_rows: Literal["skip", "error"] = "skip"
    """What any other row that cannot be read does: it is left out and counted, or the file is refused."""
    duplicates: Literal["keep", "drop"] = "keep"
    """Whether a row that repeats an earlier one is kept. It is counted either way."""
