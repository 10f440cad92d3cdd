"""A stored dataset: canonical rows on disk, read in order or by position without loading them.

dataset.json    the format version, the content hash and the report
rows.jsonl      one canonical row a line
index.bin       for each row, two little-endian uint64: where it ends in rows.jsonl, and its line in the user's file
"""

import hashlib
import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from prefloop.errors import NotFound
from prefloop.files import read_record, staged_folder
from prefloop.spec.report import DatasetReport
from prefloop.spec.rows import ROW_TYPES, DatasetKind, Row
from prefloop.storage.base import Pulse, Storage, no_pulse

RECORD_FILE = "dataset.json"
ROWS_FILE = "rows.jsonl"
INDEX_FILE = "index.bin"

_ENTRY = struct.Struct("<QQ")


class _DatasetRecord(BaseModel):
    format_version: int = 2
    """Rows of version 1 have no tools or template options, and their replies are text."""
    digest: str
    report: DatasetReport


class StoredDataset:
    def __init__(self, folder: Path, fetched: object = None) -> None:
        """`fetched` keeps the folder in a bucket's cache."""
        try:
            record = read_record(folder / RECORD_FILE, _DatasetRecord)
        except FileNotFoundError:
            raise _not_stored(folder) from None
        self.folder, self._fetched = folder, fetched
        self.rows_file = folder / ROWS_FILE
        self.report = record.report
        self.digest = record.digest
        """The SHA-256 of the rows: equal for the same rows, however their file was saved."""
        self.kind: DatasetKind = record.report.kind

    def __len__(self) -> int:
        return self.report.rows

    def __iter__(self) -> Iterator[Row]:
        with self.rows_file.open("rb") as rows:
            yield from map(ROW_TYPES[self.kind].model_validate_json, rows)

    def __getitem__(self, index: int) -> Row:
        index = range(len(self))[index]
        start = self._entry(index - 1)[0] if index else 0
        with self.rows_file.open("rb", buffering=0) as rows:
            rows.seek(start)
            return ROW_TYPES[self.kind].model_validate_json(rows.read(self._entry(index)[0] - start))

    def line(self, index: int) -> int:
        """Where a row came from in the user's file, counted from 1 in units of `report.origin.position`."""
        return self._entry(range(len(self))[index])[1]

    def largest(self, count: int) -> list[int]:
        """The positions of the rows that take the most bytes."""
        import numpy as np  # which would slow the start of every command

        sizes = np.diff(np.frombuffer(self._index, "<i8")[::2], prepend=0)
        return np.argsort(-sizes, kind="stable")[:count].tolist()

    def _entry(self, index: int) -> tuple[int, int]:
        end, line = _ENTRY.unpack_from(self._index, index * _ENTRY.size)
        return end, line

    @cached_property
    def _index(self) -> mmap.mmap:
        with (self.folder / INDEX_FILE).open("rb") as index:
            return mmap.mmap(index.fileno(), 0, access=mmap.ACCESS_READ)


def open_dataset(storage: Storage, dataset: str | Path, pulse: Pulse = no_pulse) -> StoredDataset:
    """By its id, or by its folder."""
    folder = storage.layout.dataset(dataset) if isinstance(dataset, str) else dataset
    try:
        return StoredDataset(folder, storage.find(folder).fetch(pulse=pulse))
    except FileNotFoundError:
        raise _not_stored(folder) from None


def _not_stored(folder: Path) -> NotFound:
    return NotFound(
        f"The dataset {folder.name} is not in the artifact folder or bucket. Upload it again, and check that every "
        "service has the same PREFLOOP_HOME or PREFLOOP_STORAGE_URL.",
        code="dataset_not_found",
    )


def write_dataset(
    destination: Path, rows: Iterable[tuple[int, bytes]], report: Callable[[], DatasetReport]
) -> StoredDataset:
    """Store (line, row as JSON) pairs. `report` is called after the last row; if anything raises, nothing is left."""
    digest, end = hashlib.sha256(), 0
    with staged_folder(destination) as folder:
        with (folder / ROWS_FILE).open("wb", 2**20) as rows_file, (folder / INDEX_FILE).open("wb") as index_file:
            for line, row in rows:
                row += b"\n"
                digest.update(row)
                end += rows_file.write(row)
                index_file.write(_ENTRY.pack(end, line))
        record = _DatasetRecord(digest=digest.hexdigest(), report=report())
        (folder / RECORD_FILE).write_text(record.model_dump_json(indent=2), encoding="utf-8")
    return StoredDataset(destination)
