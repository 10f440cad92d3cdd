"""Rows and their scores or replies, as JSON Lines or CSV."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from prefloop.cli.bulk.reading import InputFile, InputRow
from prefloop.cli.output import err
from prefloop.data.records import Record
from prefloop.terminal import plain

# A spreadsheet that parts cells at semicolons or tabs honours a quote only at the start of one of its own cells. So
# within one of ours, a cell may begin after either, and a row after a line break.
_SKIPPED = r"""(?:[^\S\t\r\n]|[\0\ufeff"])"""
_FORMULA_START = re.compile(
    rf"(?:^|(?<=[;\t\r\n]))(?={_SKIPPED}{{0,64}}[=+\-@＝＋－＠]|{_SKIPPED}{{64}})|^(?=[\t\r\n])"
)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class RecordWriter:
    def __init__(self, stream: IO[str], columns: Sequence[str], is_csv: bool) -> None:
        self._stream, self._columns = stream, columns
        self._is_terminal = stream.isatty()
        self._table = csv.writer(stream) if is_csv else None
        if self._table:
            self._table.writerow(self._cells(columns))

    def write(self, records: Iterable[Record]) -> None:
        for record in records:
            if self._table:
                self._table.writerow(self._cells(record.get(column) for column in self._columns))
            else:
                json.dump(record, self._stream, ensure_ascii=self._is_terminal, default=str)
                self._stream.write("\n")
        self._stream.flush()

    def _cells(self, values: Iterable[Any]) -> list[str]:
        """Where commas part nothing, a line that begins `-1,2+` is a formula. Behind a space, -1 is still a number."""
        first, *rest = map(self._cell, values)
        return [" " * first.startswith(("+", "-")) + first, *rest]

    def _cell(self, value: Any) -> str:
        """An apostrophe makes a spreadsheet show what follows as text. A number stays a number."""
        if isinstance(value, dict | list | bool):
            value = json.dumps(value, ensure_ascii=False, default=str)
        text = "" if value is None else str(value)
        text = text if _NUMBER.fullmatch(text[:400]) and len(text) < 400 else _FORMULA_START.sub("'", text)
        return plain(text) if self._is_terminal else text


class Writer:
    """Writes each row as it was read, followed by its scores, or by the reason that it has none."""

    def __init__(self, stream: IO[str], rows: InputFile[Any], is_csv: bool) -> None:
        self.names = {name: unused(name, rows.columns) for name in [*rows.score_columns, "error"]}
        """The added columns' names, changed where the file has a column of that name already."""
        self._records = RecordWriter(stream, [*rows.columns, *self.names.values()], is_csv)

    def write(self, rows: Sequence[InputRow[Any]]) -> None:
        self._records.write(map(self._record, rows))

    def _record(self, row: InputRow[Any]) -> Record:
        added = row.scores if row.error is None else dict.fromkeys(self.names) | {"error": row.error}
        return row.record | {self.names[name]: value for name, value in added.items()}


def progress_bar(label: str, output: Path | None) -> Progress:
    """Not where rows are being printed to the same terminal."""
    hidden = not err.is_terminal or (output is None and sys.stdout.isatty())
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, disable=hidden, redirect_stdout=False)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[str]]:
    """UTF-8 whatever the locale. Bytes that were not text are spelt out."""
    with path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
        try:
            yield stream
        finally:
            stream.detach()


def unused(name: str, taken: dict[str, None]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)
