"""Tables of text cells, from CSV or a workbook: where the header is, and the records below it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from prefloop.data.column_names import KNOWN_NAMES, normalize
from prefloop.data.records import BadRow, LeftOut, Numbered, Record
from prefloop.spec.intake import IntakeOptions

SAMPLE_ROWS = 60

Cells = list[str]
NumberedCells = tuple[int, Cells]


@dataclass(frozen=True)
class Header:
    index: int
    known: int
    """How many of its names are known, or are named in `columns`."""
    width: int
    regularity: float
    """The share of the rows below it that have as many cells."""


def is_blank_row(cells: Cells) -> bool:
    return not any(map(str.strip, cells))


def find_header(rows: Sequence[Cells], options: IntakeOptions) -> Header:
    """The row with the most known names; failing that, the first that is as full as most. `rows` has no blank row."""
    if not options.header:
        width, count = Counter(map(len, rows)).most_common(1)[0]
        return Header(0, 0, width, count / len(rows))
    named = {normalize(one) for column in options.columns.values() for one in (column, *column.split("+"))} - {""}
    names = [{normalize(cell) for cell in row if len(cell) < 200} for row in rows]
    known = [len(row & KNOWN_NAMES | row & named) for row in names]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not rows[0][0].strip() and all(row[0].strip() for row in rows[1:]):
        filled[0] += 1  # pandas and R write no heading over their row numbers
    index = max(range(len(rows)), key=lambda at: (len(names[at] & named), known[at]))
    if known[index] < 2 and not names[index] & named:
        usual, count = Counter(reversed(filled)).most_common(1)[0]
        if usual > 1 and count > 0.6 * len(rows):
            index = next(at for at, cells in enumerate(filled) if cells >= usual)
        elif not known[index]:
            index = 0
    below = rows[index + 1 :]
    regularity = sum(len(row) == len(rows[index]) for row in below) / max(1, len(below))
    return Header(index, known[index], filled[index], regularity)


def read_table(rows: Iterator[NumberedCells], options: IntakeOptions, notes: list[str]) -> Iterator[Numbered]:
    rows = (row for row in rows if not is_blank_row(row[1]))
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    if not options.header:
        yield from _numbered(chain(sample, rows), find_header([cells for _, cells in sample], options).width)
        return
    index = find_header([cells for _, cells in sample], options).index
    header_number, header = sample[index]
    if index:
        notes.append(f"The header is in row {header_number}. The {index} row(s) above it were taken for a title.")
    names = _column_names(header)
    unnamed = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
    for number, cells in chain(sample[index + 1 :], rows):
        if cells == header:
            yield number, LeftOut("repeated_header", "It repeats the header.")
        elif len(cells) > len(names) and not is_blank_row(cells[len(names) :]):
            detail = f"It has {len(cells)} cells under {len(names)} headings. Quote text that holds the delimiter."
            yield number, BadRow("extra_cells", detail)
        else:
            record: Record = dict(zip(names, cells, strict=False))
            for name in unnamed:
                if not record.get(name, "").strip():
                    record.pop(name, None)
            yield number, record


def _numbered(rows: Iterator[NumberedCells], width: int) -> Iterator[Numbered]:
    for number, cells in rows:
        if is_blank_row(cells[width:]):
            yield number, {str(position): cell for position, cell in enumerate(cells[:width], 1)}
        else:
            detail = f"It has {len(cells)} cells where most rows have {width}. Quote text that holds the delimiter."
            yield number, BadRow("extra_cells", detail)


def _column_names(header: Cells) -> list[str]:
    """A repeated name gains spaces, so that both cells are kept and the repeat is still seen as one."""
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        names.append(name + " " * min(seen[name], 100))
        seen[name] += 1
    return names
