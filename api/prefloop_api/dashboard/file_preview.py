"""A file's columns and first rows as the intake's readers see them, so that each column's part can be picked."""

import json
from collections import Counter
from contextlib import closing, suppress
from typing import Any

from pydantic import BaseModel

from prefloop.data.column_names import REPLY_NOUNS, TEMPLATE_NAMES
from prefloop.data.intake import SAMPLE_CHARACTERS, SAMPLE_RECORDS
from prefloop.data.readers.opening import open_seekable, open_source
from prefloop.data.records import BadRow, Record, Source
from prefloop.data.shapes.cells import decode_cells, spells_structure, structured_columns
from prefloop.data.shapes.columns import Columns, reach
from prefloop.data.shapes.detect import detect_shape
from prefloop.data.shapes.labels_and_winners import spelt_label
from prefloop.data.shapes.signs import find_prompt, find_sides
from prefloop.data.shapes.values import as_text, is_blank, keyword
from prefloop.errors import DataError, TooLarge
from prefloop.spec.intake import PARTS
from prefloop.spec.report import Finding, Origin
from prefloop.terminal import clipped, plain
from prefloop_api.uploads import Upload

_RECORDS_READ, _RECORDS_SHOWN = 2000, 5
_MOST_COLUMNS, _MOST_VALUES = 200, 24
_CELL_CHARACTERS, _VALUE_CHARACTERS = 300, 60


class Value(BaseModel):
    text: str
    """As an option can name it."""
    count: int
    label: bool | None
    """What it means as a label without any option."""


class Column(BaseModel):
    name: str
    is_nested: bool
    cells: list[str]
    values: list[Value] | None
    """Null where they are too many or too long to be labels or winners."""


class FilePreview(BaseModel):
    origin: Origin
    lines: list[int]
    """Where each of a column's cells lies in the file."""
    records: int
    """How many the values were counted in."""
    unreadable: Finding
    """Records among those that could not be split into columns."""
    columns: list[Column]
    columns_left_out: int
    parts: dict[str, str]
    """The column that the intake would give each part to or, where it knows no shape, that has the usual name."""


def preview_file(upload: Upload) -> FilePreview:
    with (
        open_seekable(upload.file) as file,
        open_source(file, upload.filename, upload.options, upload.limits) as source,
    ):
        head, unreadable = _first_records(source)
    records = list(head.values())
    sample = records[:SAMPLE_RECORDS]
    names = Columns(sample, {}).names
    # The intake decodes a table's lists by itself, and its other JSON only once a part is said to lie in it.
    as_read = _decoded(sample, structured_columns(sample, {}), upload) if source.cells_are_text else sample
    with_json = [name for name in names[:_MOST_COLUMNS] if all(spells_structure(one.get(name)) for one in sample)]
    opened = _decoded(records, with_json, upload) if source.cells_are_text else records
    parts = _parts(as_read, upload)
    nested = [name for name in _nested(opened[:SAMPLE_RECORDS]) if name not in names]
    every = list(dict.fromkeys([*names, *nested, *parts.values()]))
    kept = [name for place, name in enumerate(every) if place < _MOST_COLUMNS or name in parts.values()]
    return FilePreview(
        origin=source.origin,
        lines=list(head)[:_RECORDS_SHOWN],
        records=len(records),
        unreadable=unreadable,
        columns=[_column(name, records if name in names else opened, name not in names) for name in kept],
        columns_left_out=len(every) - len(kept),
        parts={part: _encodable(column) for part, column in parts.items()},
    )


def _first_records(source: Source) -> tuple[dict[int, Record], Finding]:
    """By line. What is wrong further on is for the upload to say, and a browser may send only a file's start."""
    head: dict[int, Record] = {}
    unreadable, size = Finding(), 0
    try:
        for count, (line, record) in enumerate(source.records, 1):
            if isinstance(record, BadRow):
                unreadable.add(line)
            else:
                head[line] = record
                size += len(str(record))
            if count == _RECORDS_READ or size > SAMPLE_CHARACTERS:
                break
    except (DataError, TooLarge):
        if not head:
            raise
    if not head:
        raise DataError("No row at the start of the file can be read.", param="file")
    return head, unreadable


def _decoded(records: list[Record], names: list[str], upload: Upload) -> list[Record]:
    decoded = (decode_cells(dict(record), names, place, upload.limits) for place, record in enumerate(records, 1))
    return [before if isinstance(after, BadRow) else after for before, after in zip(records, decoded, strict=True)]


def _nested(sample: list[Record]) -> list[str]:
    """Where the intake names a key of a list's first item, the second item's and every item's can play a part too."""
    columns = Columns(sample, {})
    names = (name.replace(".0.", step, 1) for name in columns.nested for step in (".0.", ".1.", "."))
    return [name for name in dict.fromkeys(names) if columns.values(name)]


def _parts(sample: list[Record], upload: Upload) -> dict[str, str]:
    columns = Columns(sample, {})
    try:
        shape = detect_shape(sample, upload.options, upload.limits)
    except DataError:
        with suppress(DataError):
            _take_usual_names(columns)
    else:
        with closing(shape.converter):
            if shape.name == "oasst1":  # its columns play parts of their own
                return {}
            columns.parts |= shape.picker.parts
    with suppress(DataError):
        for part, names in TEMPLATE_NAMES.items():
            columns.take(**{part: columns.find(part, names)})
    return {part: column for part, column in columns.parts.items() if part in PARTS}


def _take_usual_names(columns: Columns) -> None:
    if sides := find_sides(columns, "reply", REPLY_NOUNS):
        columns.take(reply_a=sides[0], reply_b=sides[1])
    columns.take(prompt=find_prompt(columns))
    for part in ("system", "history", *(["winner"] if sides else ["chosen", "rejected"])):
        columns.take(**{part: columns.find(part)})


def _column(name: str, records: list[Record], is_nested: bool) -> Column:
    cells = [reach(record, name) for record in records]
    shown = [clipped(plain(_text(cell)[: _CELL_CHARACTERS + 1]), _CELL_CHARACTERS) for cell in cells[:_RECORDS_SHOWN]]
    return Column(name=_encodable(name), is_nested=is_nested, cells=shown, values=_values(cells))


def _values(cells: list[Any]) -> list[Value] | None:
    """Those that the intake takes for one, such as `Yes` and `yes.`, are counted as one."""
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for cell in (cell for cell in cells if not is_blank(cell)):
        if isinstance(cell, list | dict) or len(text := _text(cell).strip()) > _VALUE_CHARACTERS:
            return None
        word = keyword(cell)
        spellings.setdefault(
            word, word if "," in text or _is_whole(word) else text
        )  # an option's values part at commas
        counts[word] += 1
        if len(counts) > _MOST_VALUES:
            return None
    # Beside a 5, a 1 is the lowest rating, and not "true".
    is_scale = any(word.isdigit() and spelt_label(word) is None for word in counts)
    return [
        Value(
            text=_encodable(spellings[word]),
            count=counts[word],
            label=None if is_scale and _is_whole(word) else spelt_label(word),
        )
        for word in sorted(counts, key=lambda word: (0, float(word), "") if _is_whole(word) else (1, 0, word))
    ]


def _is_whole(word: str) -> bool:
    return word.removeprefix("-").isdecimal()


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=str, skipkeys=True)
    return "" if is_blank(cell) else as_text(cell, "cell")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
