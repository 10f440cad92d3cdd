"""CSV and TSV: which delimiter and quoting a file uses, and its rows."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from prefloop.data.readers.table import SAMPLE_ROWS, Cells, Header, NumberedCells, find_header, is_blank_row
from prefloop.data.readers.text import TextFile
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[\r\n]', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    """None for a table of one column, in which a comma is only a comma."""
    padded: bool
    """Whether a space follows every delimiter."""
    header: Header


def sniff_dialect(head: str, options: IntakeOptions) -> Dialect:
    """The delimiter under which the header has the most known names, and then the rows are the most regular."""
    csv.field_size_limit(2**31 - 1)  # process-wide; `read_rows` bounds a whole row instead
    declared = _SEP_LINE.match(head)
    candidates = options.delimiter or (declared[1] if declared else _DELIMITERS)
    dialects = [_try_delimiter(head[declared.end() :] if declared else head, one, options) for one in candidates]
    if not options.header:
        # With no names to go by, a comma in every sentence must not beat the tab between them.
        best = max(dialects, key=lambda one: (one.header.width > 1, one.header.regularity, one.delimiter != ","))
        return best if best.header.width > 1 or options.delimiter else Dialect(None, False, best.header)
    best = max(dialects, key=lambda one: (one.header.width > 1, one.header.known, one.header.regularity))
    single = next((one for one in dialects if one.header.width == 1 and one.header.known), None)
    if single and best.header.known < 2 and (best.header.width == 1 or best.header.index > single.header.index):
        return Dialect(None, False, single.header)
    return best


def _try_delimiter(head: str, delimiter: str, options: IntakeOptions) -> Dialect:
    rows: list[Cells] = []
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):
        rows.extend(islice((row for row in reader if not is_blank_row(row)), SAMPLE_ROWS))
    if not rows:
        return Dialect(delimiter, False, Header(0, 0, 0, 0))
    return Dialect(delimiter, delimiter != " " and _is_padded(head, delimiter), find_header(rows, options))


def _is_padded(head: str, delimiter: str) -> bool:
    """Indented text also puts a space after a delimiter, so every one, the header's too, must have just one."""
    outside_quotes = "_".join(head.split('"')[::2])
    lines = [line for line in outside_quotes.splitlines()[:SAMPLE_ROWS] if delimiter in line]
    return len(lines) > 1 and not any(re.search(re.escape(delimiter) + r"(\S|  )", line) for line in lines)


def read_rows(text: TextFile, dialect: Dialect) -> Iterator[NumberedCells]:
    """Each row, with the line on which it starts."""
    # A file converted to CRLF throughout had the line breaks in its cells converted too.
    ending = text.line_ending()
    unquoted = dialect.delimiter in ("\t", None) and _quotes_are_text(text, dialect.delimiter or _NO_DELIMITER)
    start, size = 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for number, line in enumerate(text.lines(), 1):
            size += len(line)
            text.limits.check_row(size, "the row on line", start)
            if number == 1 and _SEP_LINE.match(line):
                line = "\n"
            yield line if ending == "\n" else line.replace(ending, "\n")

    reader = csv.reader(
        lines(),
        delimiter=dialect.delimiter or _NO_DELIMITER,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=dialect.padded,
        strict=True,
    )
    try:
        for cells in reader:
            yield start, cells
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        # Where this row ends is unknown, so no later row can be trusted.
        raise DataError(
            f"The row on line {start} has a quote that is not closed, or text after its closing quote. "
            'Put the whole cell in double quotes, and write each quote inside it as "".',
            param="file",
        ) from error


def _quotes_are_text(text: TextFile, delimiter: str) -> bool:
    """Many TSV files are plain joins, in which a cell may start with a quote. No quoting writer leaves a stray one."""
    width, stray = 0, False
    for line in text.lines():
        cells = line.rstrip("\r\n").split(delimiter)
        if is_blank_row(cells) or (not width and len(cells) == 1 and delimiter != _NO_DELIMITER):
            continue
        width = width or len(cells)
        quoted = [cell for cell in cells if '"' in cell and not _QUOTED_CELL.fullmatch(cell)]
        if len(cells) != width or (quoted and quoted[-1] is cells[-1] and _QUOTED_CELL.fullmatch(f'{cells[-1]}"')):
            return False  # a quoted cell runs on to the next line
        stray = stray or bool(quoted)
    return stray
