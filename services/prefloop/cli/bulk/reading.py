"""From a file's records to inputs for the reward server, without holding the file in memory."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Generic, TypeVar

from pydantic_core import to_json

from prefloop.data.column_names import CONVERSATIONS, PART_NAMES, TEMPLATE_NAMES, normalize
from prefloop.data.limits import DEFAULT_LIMITS
from prefloop.data.readers.opening import open_seekable, open_source
from prefloop.data.records import BadRow, Record, quote, quote_all
from prefloop.data.shapes.cells import decode_cells, structured_columns
from prefloop.data.shapes.tools import TemplateReader
from prefloop.data.shapes.transcripts import as_written
from prefloop.data.shapes.turns import read_reply, read_turns, split_replies
from prefloop.data.shapes.values import as_text, is_missing
from prefloop.errors import DataError, InvalidInput
from prefloop.spec.base import suggest
from prefloop.spec.intake import IntakeOptions, parse_columns
from prefloop.spec.rows import TemplateInputs
from prefloop.spec.scoring import PairInput, ScoreInput, TextInput

_LIMITS = replace(DEFAULT_LIMITS, upload_bytes=sys.maxsize, expanded_bytes=sys.maxsize)
_SAMPLE_ROWS = 50
_NAMES = {
    "chosen": PART_NAMES["chosen"],
    "rejected": PART_NAMES["rejected"],
    "response": tuple(name for name in PART_NAMES["completion"] if name != "text"),
    "messages": CONVERSATIONS,
    "prompt": tuple(name for name in PART_NAMES["prompt"] if name not in CONVERSATIONS),
    "text": ("text",),
    "system": PART_NAMES["system"],
    "history": PART_NAMES["history"],
    "input": PART_NAMES["input"],
}
_PARTS = (*_NAMES, *TEMPLATE_NAMES)
# Beside one of these, `text` is the reply. Beside `user` or `context` it may well be the whole input.
_QUESTIONS = ("prompt", "instruction", "question", "query")
_SHAPES = "a prompt and a response, chosen and rejected, messages, or text"

Given = tuple[tuple[str, str], ...]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Purpose(Generic[Item]):
    """What a file is read for."""

    read: Callable[[Record, Given, dict[str, None]], dict[str, Item]]
    """A record's inputs. It may add remarks to its last argument, or raise `BadRow`."""
    text_column: str
    """What each line of a text file is."""
    nothing: str
    """The error where no row has an input."""


@dataclass
class InputRow(Generic[Item]):
    place: str
    """Such as `Line 7`."""
    record: Record
    inputs: dict[str, Item] = field(default_factory=dict)
    """By the name of the column that each one's result goes in."""
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None


class InputFile(Generic[Item]):
    """Reads the file once to count its rows and learn its columns, and again for each iteration."""

    def __init__(
        self, file: IO[bytes], filename: str, given: Given, options: IntakeOptions, purpose: Purpose[Item]
    ) -> None:
        self._file, self._filename, self._given, self._options = file, filename, given, options
        self._purpose = purpose
        self.notes: list[str] = []
        self.count = 0
        self.columns: dict[str, None] = {}
        self.score_columns: dict[str, None] = {}
        first_error = None
        for row in self:
            self.count += 1
            self.columns |= dict.fromkeys(row.record)
            self.score_columns |= dict.fromkeys(row.inputs)
            first_error = first_error or row.error
        for part, column in given:
            if column and column not in self.columns:
                raise DataError(f"--columns {part}: There is no column {quote(column)}. {self._list_columns()}")
        if not self.score_columns:
            raise DataError(f"{purpose.nothing} {first_error or 'The file has none.'} {self._list_columns()}")

    def __iter__(self) -> Iterator[InputRow[Item]]:
        with open_source(self._file, self._filename, self._options, _LIMITS) as source:
            self.notes, unread = source.notes, dict[str, None]()
            head = list(islice(source.records, _SAMPLE_ROWS))
            sample = [record for _, record in head if not isinstance(record, BadRow)]
            lists = structured_columns(sample, {}) if source.cells_are_text else []
            for number, record in chain(head, source.records):
                place = f"{source.origin.position.capitalize()} {number}"
                if isinstance(record, BadRow):
                    yield InputRow(place, {}, error=f"{place}: {record.detail}")
                    continue
                is_line = source.origin.format == "text"
                row = InputRow[Item](place, {self._purpose.text_column: record["prompt"]} if is_line else record)
                try:
                    decoded = decode_cells(dict(row.record), lists, number, _LIMITS)
                    if isinstance(decoded, BadRow):
                        raise decoded
                    row.inputs = self._purpose.read(decoded, self._given, unread)
                except BadRow as problem:
                    row.error = f"{place}: {problem.detail}"
                yield row
            self.notes = [*source.notes, *unread]

    def _list_columns(self) -> str:
        return f"The file's columns are {quote_all(self.columns) or 'none'}."


@contextmanager
def open_rows(path: Path, columns: str, options: IntakeOptions, purpose: Purpose[Item]) -> Iterator[InputFile[Item]]:
    given = _given_columns(columns)
    with open_seekable(sys.stdin.buffer if str(path) == "-" else path) as file:
        yield InputFile(file, path.name, given, options, purpose)


def _given_columns(text: str) -> Given:
    try:
        columns = parse_columns(text.lstrip(", "))
    except ValueError as error:
        raise InvalidInput(f"--columns: {error}.") from None
    given = tuple(("response" if part == "completion" else part, str(column)) for part, column in columns.items())
    for part, _ in given:
        if part not in _PARTS:
            raise InvalidInput(f"--columns: {quote(part)} is not a part. {suggest(part, _PARTS)}")
    return given


@lru_cache(maxsize=256)
def _find_columns(columns: tuple[str, ...], given: Given) -> dict[str, str]:
    """The column that plays each part. Once a part that is scored has been named, no other is guessed."""
    found = dict(given)
    scored = {"chosen", "rejected", "response", "messages", "text"}
    named = {part for part, column in given if column and part in scored}
    rivals = scored - named - ({"chosen", "rejected"} if named & {"chosen", "rejected"} else {"messages"})
    for part, names in _NAMES.items():
        free = {normalize(column): column for column in reversed(columns) if column not in found.values()}
        if part not in found and not (named and part in rivals):
            found[part] = next((free[name] for name in names if name in free), "")
    if named == {"text"}:
        return {"text": found["text"]} if found["text"] in columns else {}
    found = {part: column for part, column in found.items() if column in columns}
    # As the intake reads them, so that a row is scored as it would be trained on.
    prompt = normalize(found.get("prompt", ""))
    if prompt != "instruction" and "input" not in dict(given):
        found.pop("input", None)
    if found.keys() & scored == {"text"} and (prompt in _QUESTIONS or dict(given).get("prompt")):
        found["response"] = found.pop("text")
    return found


def find_parts(record: Record, given: Given) -> dict[str, str]:
    return _find_columns(tuple(column for column, value in record.items() if not is_missing(value)), given)


def _inputs(record: Record, given: Given, notes: dict[str, None]) -> dict[str, ScoreInput]:
    columns = find_parts(record, given)
    fields = {part: record[column] for part, column in columns.items()}
    template = (
        TemplateInputs() if "text" in fields and len(fields) == 1 else find_template(record, columns, given, notes)
    )
    inputs = _shape(fields, template, promptless=("prompt", "") in given, prompt_named="prompt" in dict(given))
    return {name: require_text(item) for name, item in inputs.items()}


SCORING = Purpose(_inputs, text_column="text", nothing="No row can be scored.")


def require_text(item: Item) -> Item:
    try:
        to_json(item)
    except ValueError:
        raise BadRow("invalid_text", "It holds bytes that are not text. Check the file's encoding.") from None
    return item


def find_template(record: Record, columns: dict[str, str], given: Given, notes: dict[str, None]) -> TemplateInputs:
    """The row's tools and template options, found as an upload finds them."""
    prompt = columns.get("prompt") or columns.get("messages", "")
    named, refused = {part: name for part, name in given if name}, {part for part, name in given if not name}
    reader = TemplateReader(named, refused, prompt)
    others = {name: value for name, value in record.items() if name not in columns.values()}
    template = reader.take(record, {"prompt": record.get(prompt)}, others)
    notes.update(dict.fromkeys(reader.notes()))
    return template or TemplateInputs()


def _shape(fields: Record, template: TemplateInputs, *, promptless: bool, prompt_named: bool) -> dict[str, ScoreInput]:
    if "chosen" in fields and "rejected" in fields:
        replies = {f"{part}_score": read_reply(fields[part], part) for part in ("chosen", "rejected")}
    elif "response" in fields:
        replies = {"score": read_reply(fields["response"], "response")}
        if isinstance(replies["score"], str) and not (promptless or fields.keys() & {"prompt", "messages"}):
            raise BadRow("no_prompt", "It has no prompt. Name its column with --columns prompt=NAME, or prompt= alone.")
    elif "messages" in fields:
        replies = {"score": read_turns(fields.pop("messages"), "messages")}
    elif "text" in fields:
        return {"score": TextInput(text=as_text(fields["text"], "text"))}
    else:
        raise BadRow("no_shape", f"It needs {_SHAPES}. Name their columns with --columns.")
    if "messages" in fields and ("prompt" not in fields or (not prompt_named and _awaits_reply(fields["messages"]))):
        fields["prompt"] = fields["messages"]
    meta: Record = {}
    prompt, responses = as_written(*split_replies(fields, list(replies.values()), meta), meta)
    return {
        name: PairInput(prompt=prompt, response=reply, **dict(template))
        for name, reply in zip(replies, responses, strict=True)
    }


def _awaits_reply(conversation: object) -> bool:
    """Then a prompt column beside it only repeats its last turn, without those before."""
    turns = read_turns(conversation, "messages")
    return isinstance(turns, list) and bool(turns) and turns[-1].role != "assistant"
