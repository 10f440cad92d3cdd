"""Opening a file as records. In telling its format, content counts for more than the name, which is often wrong."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO

from prefloop.data.limits import MIB, Limits
from prefloop.data.readers import delimited, json_records
from prefloop.data.readers.table import read_table
from prefloop.data.readers.text import TextFile, open_text
from prefloop.data.records import Numbered, Source, quote
from prefloop.errors import DataError
from prefloop.spec.intake import FileFormat, IntakeOptions
from prefloop.spec.report import Origin

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_TEXT_SUFFIXES = (".txt", ".text", "")
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"|\s*\[\s*"')
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (.xls), or is locked with a password. Save it as .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"\x1f\x8b": "compressed twice. Unpack it once",
    b"%PDF-": "a PDF. Save the data as JSON Lines or CSV",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
}


@contextmanager
def open_seekable(given: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    """A file is read several times from its start, so a pipe, or the rest of a stream, is copied first."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(given.open("rb")) if isinstance(given, Path) else given
        except OSError as error:
            raise DataError(f"Cannot read {given}: {error.strerror}. Check the path.", param="file") from error
        if not file.seekable() or file.tell():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield file


@contextmanager
def open_source(file: IO[bytes], filename: str, options: IntakeOptions, limits: Limits) -> Iterator[Source]:
    with ExitStack() as stack:
        limits.check_upload(file.seek(0, 2))
        if compressed := _magic(file).startswith(b"\x1f\x8b"):
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            _gunzip(packed, file, limits)
        suffix = PurePath(re.sub(r"\.gz(ip)?$", "", filename.lower())).suffix
        source = _read(file, suffix, options, limits)
        source.origin.gzip = compressed
        yield source


def _magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(32)
    file.seek(0)
    return magic


def _gunzip(packed: IO[bytes], plain: IO[bytes], limits: Limits) -> None:
    try:
        with gzip.GzipFile(fileobj=packed, mode="rb") as stream:  # an upload is open for writing too
            while chunk := stream.read(MIB):
                limits.check_expansion(packed.tell(), plain.tell() + len(chunk))
                plain.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError("The gzip file is damaged or cut short. Compress it again.", param="file") from error


def _read(file: IO[bytes], suffix: str, options: IntakeOptions, limits: Limits) -> Source:
    magic = _magic(file)
    if options.format == "parquet" or (options.format is None and re.match(rb"PAR1[\x00-\x1f]", magic)):
        from prefloop.data.readers.parquet import read_parquet

        return Source(Origin(format="parquet", position="record"), read_parquet(file, limits))
    if options.format == "xlsx" or (options.format is None and magic.startswith(b"PK\x03\x04")):
        from prefloop.data.readers.workbook import read_workbook

        return read_workbook(file, options, limits)
    for start, problem in _UNSUPPORTED.items():
        if magic.startswith(start):
            raise DataError(f"The file is {problem}.", param="file")
    text = open_text(file, options.encoding, limits)
    source = _read_text(text, suffix, options)
    source.origin.encoding = text.encoding
    source.notes += text.notes
    return source


def _read_text(text: TextFile, suffix: str, options: IntakeOptions) -> Source:
    head = text.head()
    if not head.strip() and len(head) < MIB:
        raise DataError("The file is empty. Check the export that made it.", param="file")
    file_format = options.format or _text_format(head, suffix, options)
    if file_format == "jsonl":
        return Source(Origin(format="jsonl"), json_records.read_lines(text))
    if file_format == "json":
        return Source(Origin(format="json", position="record"), json_records.read_document(text, options))
    if file_format == "text":
        return Source(Origin(format="text"), _prompt_lines(text))
    dialect = delimited.sniff_dialect(head, options)
    notes: list[str] = []
    origin = Origin(format="tsv" if dialect.delimiter == "\t" else "csv", delimiter=dialect.delimiter)
    records = read_table(delimited.read_rows(text, dialect), options, notes)
    return Source(origin, records, cells_are_text=True, notes=notes)


def _text_format(head: str, suffix: str, options: IntakeOptions) -> FileFormat:
    has_objects = re.search(r'^\s?\{\s?".*\}\s?$', head[:4096], re.MULTILINE) and suffix not in _TABLE_SUFFIXES
    if _JSON_START.match(head) or (suffix in _JSON_SUFFIXES and head.lstrip().startswith(("{", "["))):
        one_object = suffix in _JSON_SUFFIXES[1:] and head.lstrip()[0] == "{" and "\n" not in head.strip()
        return "jsonl" if one_object or json_records.looks_like_lines(head) else "json"
    if (has_objects or suffix in _JSON_SUFFIXES) and json_records.looks_like_lines(head):
        return "jsonl"
    if suffix in _TABLE_SUFFIXES or options.delimiter or not options.header:
        return "csv"
    header = delimited.sniff_dialect(head, options).header
    if header.known > 1 and header.index < 10 and (header.regularity > 0.5 or header.index == 0):
        return "csv"
    if suffix in _JSON_SUFFIXES:
        return "jsonl" if suffix != ".json" else "json"
    if suffix in _TEXT_SUFFIXES:
        return "text"
    raise DataError(
        f"The format of this {quote(suffix)} file is not recognised. Set the option `format` to jsonl, json, csv, tsv, "
        "parquet, xlsx or text (a prompt on each line).",
        param="format",
    )


def _prompt_lines(text: TextFile) -> Iterator[Numbered]:
    for number, line in enumerate(text.lines(), 1):
        if line.strip():
            yield number, {"prompt": line.rstrip("\r\n")}
