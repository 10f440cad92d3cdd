"""JSON Lines, and JSON documents of any size, one record at a time."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from prefloop.data.column_names import KNOWN_NAMES, normalize
from prefloop.data.limits import KIB, Limits
from prefloop.data.readers.text import TextFile
from prefloop.data.records import BadRow, Numbered, Record, WrittenFloat, quote
from prefloop.errors import DataError

_DECODER = json.JSONDecoder(parse_float=WrittenFloat, strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_WRAPPERS = frozenset(
    {"data", "dataset", "rows", "records", "examples", "items", "instances", "samples", "results", "pairs"}
    | {"preferences", "comparisons", "train", "validation", "test", "prompts"}
)


def looks_like_lines(head: str) -> bool:
    """Whether the text has a value on each line. A few broken lines do not change the answer."""
    lines = [line.rstrip() for line in re.split("[\r\n]+", head.strip(), maxsplit=50)[:50] if line.strip()]
    whole = sum(line.lstrip()[0] + line[-1] in ("{}", "[]") or line[0] + line[-1] == '""' for line in lines)
    return (
        len(lines) > 1
        and lines[0] not in ("[", "{")
        and not re.match(r"\[.*[^\]]$", lines[0])
        and (whole >= len(lines) / 2 or sum(line.startswith('{"') for line in lines) > len(lines) / 2)
    )


def read_lines(text: TextFile) -> Iterator[Numbered]:
    for number, line in enumerate(text.lines(), 1):
        line = line.strip().removeprefix("\ufeff")  # files joined with `cat` keep their marks
        if not line:
            continue
        try:
            value = _DECODER.decode(line.removesuffix(","))
        except RecursionError:
            raise text.limits.too_deep("line", number) from None
        except ValueError as error:
            yield number, BadRow("invalid_json", f"It is not valid JSON: {_describe(error)}.")
            continue
        if line.count("[") + line.count("{") > text.limits.nesting:
            text.limits.check_nesting(value, "line", number)
        yield number, _as_record(value)


def read_document(text: TextFile) -> Iterator[Numbered]:
    """An array, an array under a key such as `data`, a mapping of columns, or objects one after another."""
    with text.open() as stream:
        for number, value in enumerate(_Document(stream, text.limits).values(), 1):
            yield number, _as_record(value)


def _as_record(value: Any) -> Record | BadRow:
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"prompt": value}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {"messages": value}
    return BadRow("not_a_record", f'{quote(value)} is not an object like {{"prompt": …}}.')


def _describe(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
    return "a number has too many digits"


def _rows_of_columns(record: Record) -> list[Record] | None:
    """The rows of {"prompt": […], "chosen": […]}, or of pandas' {"prompt": {"0": …}}; None for any other object."""
    columns = list(record.values())
    if not columns or not all(isinstance(one, list | dict) and len(one) == len(columns[0]) > 0 for one in columns):
        return None
    if all(isinstance(one, list) and not isinstance(one[0], dict) for one in columns):
        return [dict(zip(record, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if all(isinstance(one, dict) and list(one) == list(columns[0]) and all(map(str.isdigit, one)) for one in columns):
        return [{name: column[index] for name, column in record.items()} for index in columns[0]]
    return None


def _holds_data(key: str, value: Any, rows: int) -> bool:
    """Whether a value beside a list of `rows` rows is more rows, or another column of the same ones."""
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], dict) and not KNOWN_NAMES.isdisjoint(map(normalize, value[0])):
        return True
    return len(value) == rows and normalize(key) in KNOWN_NAMES


def _two_lists(first: str, second: str) -> DataError:
    return DataError(
        f"The file holds data under both {quote(first)} and {quote(second)}. Save each set of rows as its own file, "
        "with one object for each row.",
        param="file",
    )


class _Document:
    """Walks the outer brackets by hand and gives each record to `json`, so that its size is known before it is held."""

    def __init__(self, stream: IO[str], limits: Limits) -> None:
        self._stream = stream
        self._limits = limits
        self._buffer = ""
        self._at = 0
        self._lines_before = 1

    def values(self) -> Iterator[Any]:
        if self._peek() == "{":
            yield from self._first_object()
        while start := self._peek():
            if start == "[":
                yield from self._array()
            else:
                yield self._value()
            self._take(",")

    def _first_object(self) -> Iterator[Any]:
        record: Record = {}
        wrapper, rows, size, line = None, 0, 0, self._line()
        for _ in self._members("{", "}"):
            key = self._value()
            if not isinstance(key, str) or not self._take(":"):
                raise self._invalid("expecting a name in double quotes and a colon")
            in_a_row = any(normalize(name) in KNOWN_NAMES for name in record)
            if key.casefold() in _WRAPPERS and self._peek() == "[" and not in_a_row:
                if wrapper is not None:
                    raise _two_lists(wrapper, key)
                wrapper = key
                for value in self._array():
                    rows += 1
                    yield value
            else:
                record[key] = self._value()
                size += len(key) + len(str(record[key]))
                self._limits.check_row(size, "the record on line", line)
        if wrapper is None:
            yield from _rows_of_columns(record) or [record]
        elif other := next((key for key, value in record.items() if _holds_data(key, value, rows)), None):
            raise _two_lists(wrapper, other)
        self._take(",")

    def _array(self) -> Iterator[Any]:
        for _ in self._members("[", "]"):
            yield self._value()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while not self._take(closing):
            yield
            if not self._take(",") and self._peek() != closing:
                raise self._invalid(f"expecting a comma or {closing}" if self._peek() else "the file is cut short")

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except RecursionError:
                raise self._limits.too_deep("the record on line", self._line()) from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if may_go_on and self._read_more():
                    continue
                self._at = error.pos
                raise self._invalid(error.msg.removesuffix(" starting at").removesuffix(" at").lower()) from None
            except ValueError as error:
                raise self._invalid(_describe(error)) from None
            if isinstance(value, int | float) and end > len(self._buffer) - 3 and self._read_more():
                continue
            self._check_limits(value, end)
            self._at = end
            return value

    def _check_limits(self, value: Any, end: int) -> None:
        brackets = self._buffer.count("[", self._at, end) + self._buffer.count("{", self._at, end)
        if brackets > self._limits.nesting or end - self._at > self._limits.row_bytes:
            self._limits.check_row(end - self._at, "the record on line", self._line())
            self._limits.check_nesting(value, "the record on line", self._line())

    def _read_more(self) -> bool:
        """Double what is held, so that a long record is parsed only a few times."""
        held = len(self._buffer) - self._at
        self._limits.check_row(held, "the record on line", self._line())
        more = self._stream.read(max(64 * KIB, held))
        if more:
            self._lines_before = self._line()
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self._at += found
        return found

    def _line(self) -> int:
        return self._lines_before + self._buffer.count("\n", 0, self._at)

    def _invalid(self, problem: str) -> DataError:
        return DataError(f"Line {self._line()} is not valid JSON: {problem}. Mend it or export it again.", param="file")
