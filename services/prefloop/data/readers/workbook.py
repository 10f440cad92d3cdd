"""Excel workbooks: the sheet that holds the data, as rows of the text that Excel shows."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice, repeat
from typing import IO, Any

import openpyxl
from openpyxl.utils import range_boundaries

from prefloop.data.limits import MIB, Limits, describe_size
from prefloop.data.readers.table import SAMPLE_ROWS, NumberedCells, find_header, is_blank_row, read_table
from prefloop.data.records import Source, quote, quote_all
from prefloop.errors import DataError, TooLarge
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.report import Origin

_LAST_ROW = 1_048_576
_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3}[0-9]{1,7}:[A-Z]{1,3}[0-9]{1,7})"')
_FORMULA = re.compile(rb"[<:]f[ >]")
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-Fa-f])_")
_PLAIN_NUMBER_FORMAT = re.compile(r"(0{1,30})(?:\.(0{1,30}))?(%?)")
# openpyxl has no error type of its own for a damaged file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, LookupError, ValueError, TypeError)


def read_workbook(file: IO[bytes], options: IntakeOptions, limits: Limits) -> Source:
    with _reading():
        _check_archive(file, limits)
        sheet, others = _choose_sheet(_load(file, values=True), options)
    note = (
        f"Only the sheet {quote(sheet.title)} was read, and not {quote_all(others)}. The option `sheet` names another."
    )
    notes = [note] if others else []
    records = read_table(_sheet_rows(file, sheet), options, notes)
    return Source(Origin(format="xlsx", sheet=sheet.title, position="row"), records, cells_are_text=True, notes=notes)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, AttributeError, RuntimeError) as error:
        raise DataError("The workbook is damaged or cut short. Save it again, or as CSV.", param="file") from error


def _check_archive(file: IO[bytes], limits: Limits) -> None:
    """`zipfile` never reads past a member's declared size, so the declared sizes can be trusted."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if not any(member.filename.startswith("xl/") and "workbook.xml" in member.filename for member in members):
        raise DataError(
            "The file is a zip archive but not an xlsx workbook. Unpack it and send one file.", param="file"
        )
    limits.check_expansion(sum(one.compress_size for one in members), sum(one.file_size for one in members))
    held = sum(one.file_size for one in members if one.filename.endswith(".xml") and "sheets/" not in one.filename)
    if held > limits.workbook_text_bytes:
        size = describe_size(limits.workbook_text_bytes)
        raise TooLarge(f"The workbook holds more than {size} of text. Save it as CSV.", param="file")


def _load(file: IO[bytes], *, values: bool) -> Any:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers declare too few rows, and the rest would vanish
    return workbook


def _choose_sheet(workbook: Any, options: IntakeOptions) -> tuple[Any, list[str]]:
    """The sheet, and the names of those that were passed over although they hold something."""
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if options.sheet is not None:
        for title, sheet in sheets.items():
            if title.strip().casefold() == options.sheet.strip().casefold():
                return sheet, []
        raise DataError(f"No sheet is named {quote(options.sheet)}. Use one of: {quote_all(sheets)}.", param="sheet")
    known, filled = {}, []
    for title, sheet in sheets.items():
        rows = ([_cell_text(cell) for cell in row] for row in islice(sheet.iter_rows(), 1000))
        sample = list(islice((row for row in rows if not is_blank_row(row)), SAMPLE_ROWS))
        filled += [title] if sample else []
        if len(sample) > options.header:
            known[title] = (min(2, find_header(sample, options).known), sheet.sheet_state == "visible")
    best = [title for title in known if known[title] == max(known.values())] or list(sheets)[:1]
    if len(best) > 1:
        raise DataError(
            f"Several sheets hold data: {quote_all(best)}. Name one with the option `sheet`.", param="sheet"
        )
    return sheets[best[0]], [title for title in filled if title != best[0]]


def _sheet_rows(file: IO[bytes], sheet: Any) -> Iterator[NumberedCells]:
    with _reading():
        has_formulas, merges = _scan(sheet)
        # Text that starts with "=" is stored by some writers as a formula, with no result beside it.
        formulas = _load(file, values=False)[sheet.title].iter_rows(values_only=True) if has_formulas else repeat(())
        carried: dict[int, tuple[int, str]] = {}
        width = 0
        for number, (row, written) in enumerate(zip(islice(sheet.iter_rows(), _LAST_ROW), formulas, strict=False), 1):
            cells = [_cell_text(cell) for cell in row]
            for column, formula in enumerate(written):
                if isinstance(formula, str) and row[column].value is None and row[column].data_type != "str":
                    cells[column] = formula
            width = max(width, len(cells), *(column + 1 for column, _ in merges.get(number, ())))
            cells += [""] * (width - len(cells))
            carried = {column: merge for column, merge in carried.items() if merge[0] >= number}
            for column, (_, text) in carried.items():
                cells[column] = text
            carried |= {column: (last, cells[column]) for column, last in merges.get(number, ())}
            yield number, cells


def _scan(sheet: Any) -> tuple[bool, dict[int, set[tuple[int, int]]]]:
    """Whether there are formulas, and by first row the (column, last row) of cells merged downwards.

    A prompt is often merged over its replies' rows, and openpyxl does not report merges when it streams.
    """
    has_formulas, merges, tail = False, defaultdict(set), b""
    with sheet._get_source() as xml:
        while chunk := xml.read(MIB):
            chunk = tail + chunk
            has_formulas = has_formulas or _FORMULA.search(chunk) is not None
            for reference in _MERGE.findall(chunk):
                column, first, _, last = range_boundaries(reference.decode())
                if last > first:
                    merges[first].add((column - 1, last))
            tail = chunk[-64:]
    return has_formulas, merges


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return format(value, _number_format(cell.number_format) or ("d" if isinstance(value, int) else ".15g"))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


@lru_cache(maxsize=256)
def _number_format(code: str) -> str:
    """Excel keeps 007 as 7 with the format 000, and 50% as 0.5 with the format 0%."""
    match = _PLAIN_NUMBER_FORMAT.fullmatch(code)
    if match is None or code == "0":
        return ""
    return f"0{len(code)}.{len(match[2] or '')}{match[3] or 'f'}"
