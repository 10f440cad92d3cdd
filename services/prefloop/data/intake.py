"""The one path from a file or records to a stored dataset: detect the shape, convert, count what is left out, write."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import IO

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from prefloop.data.column_names import KNOWN_NAMES, normalize
from prefloop.data.identity import reply_key
from prefloop.data.limits import DEFAULT_LIMITS, MIB, Limits
from prefloop.data.nulls import is_filled, without_filling
from prefloop.data.readers.opening import open_seekable, open_source
from prefloop.data.records import BadRow, LeftOut, Numbered, Record, Source, quote_all
from prefloop.data.shapes.cells import decode_cells, structured_columns
from prefloop.data.shapes.columns import Columns
from prefloop.data.shapes.converters import Outcome
from prefloop.data.shapes.detect import detect_shape
from prefloop.data.shapes.grouped import check_language
from prefloop.data.shapes.messages import count_unweighted
from prefloop.data.tally import Tally, cautions
from prefloop.errors import DataError, InvalidInput, TooLarge
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.report import DatasetReport, Finding, Skipped
from prefloop.spec.rows import PairRow, Row
from prefloop.storage.datasets import StoredDataset, write_dataset

SAMPLE_RECORDS = 200
SAMPLE_CHARACTERS = 16 * MIB
_BAD_TEXT = BadRow("invalid_text", "It holds bytes that are not text in the file's encoding, or half of an emoji.")


def ingest_file(
    given: Path | IO[bytes],
    destination: Path,
    options: IntakeOptions,
    *,
    filename: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> StoredDataset:
    """Read a file into the new folder `destination`. `filename` is the name that the user gave it, if not its own.

    Raises DataError or TooLarge, and then leaves nothing behind.
    """
    filename = filename or (given.name if isinstance(given, Path) else "")
    with open_seekable(given) as file:
        row_limits = limits.for_file(file.seek(0, 2))
        with open_source(file, filename, options, limits) as source:
            return ingest_source(source, destination, options, row_limits)


def ingest_source(source: Source, destination: Path, options: IntakeOptions, limits: Limits) -> StoredDataset:
    intake = _Intake(source, options, limits)
    with closing(intake.shape.converter):
        return write_dataset(destination, intake.rows(), intake.report)


def encode_row(row: Row) -> bytes:
    """A row as one line of JSON, without the fields that hold nothing."""
    fields = {name: value for name, value in vars(row).items() if value is not None}
    if meta := fields.pop("meta"):
        fields["meta"] = meta  # now the last
    return to_json(fields, bytes_mode="base64", inf_nan_mode="null", fallback=str)


class _Intake:
    def __init__(self, source: Source, options: IntakeOptions, limits: Limits) -> None:
        self._source, self._options, self._limits = source, options, limits
        self._where = source.origin.position
        self._records_read = 0
        self._skipped: dict[str, Skipped] = {}
        self._faults = 0
        self._tally = Tally()
        self._seen: set[int] = set()
        self._unweighted = Finding()
        self._head: list[Record] = []
        self._head, self._records = self._sample(source.records)
        self._is_filled = is_filled(self._head, from_arrow=source.origin.format in ("parquet", "hub"))
        try:
            self.shape = detect_shape(self._head, options, limits)
        except DataError as error:
            raise DataError(error.message + self._about_header(error), param=error.param) from None

    def _about_header(self, error: DataError) -> str:
        if error.param != "columns" or self._source.origin.format not in ("csv", "tsv", "xlsx"):
            return ""
        if not self._options.header:
            return f" The first row is {quote_all(self._head[0].values())}."
        if len(KNOWN_NAMES.intersection(map(normalize, self._head[0]))) > 1:
            return ""
        return " If the first row is data, set `header=false` (--no-header) and name the columns by number, from 1."

    def _sample(self, records: Iterator[Numbered]) -> tuple[list[Record], Iterator[Numbered]]:
        """The first readable records, and all records from the start."""
        head: list[tuple[int, Record]] = []
        size = 0
        for line, record in records:
            if isinstance(record, BadRow):
                self._records_read += 1
                self._skip(line, record)
                continue
            if len(record) > self._limits.columns:
                raise TooLarge(
                    f"There are over {self._limits.columns:,} columns. Remove unused ones. If they are the ids of "
                    "rows, say what each row holds with the option `columns`.",
                    param="file",
                )
            head.append((line, record))
            size += len(str(record))
            if len(head) == SAMPLE_RECORDS or size > SAMPLE_CHARACTERS:
                break
        everything: Iterator[Numbered] = chain(head, records)
        sample = [record for _, record in head]
        if self._source.cells_are_text and (columns := structured_columns(sample, self._options.columns)):
            everything = self._decoded(everything, columns)
            sample = [
                one for _, one in self._decoded(((n, dict(one)) for n, one in head), columns) if isinstance(one, dict)
            ]
        if not head:
            raise self._no_rows()
        return sample or [head[0][1]], everything

    def _decoded(self, records: Iterator[Numbered], columns: list[str]) -> Iterator[Numbered]:
        for line, record in records:
            yield line, record if isinstance(record, BadRow) else decode_cells(record, columns, line, self._limits)

    def rows(self) -> Iterator[tuple[int, bytes]]:
        written = 0
        for line, outcome in self._outcomes():
            row = outcome if isinstance(outcome, BadRow) else self._admit(line, outcome)
            if isinstance(row, BadRow):
                self._skip(line, row)
                continue
            written += len(row)
            self._limits.check_row(len(row), self._where, line)
            self._limits.check_expansion(written, written)
            yield line, row

    def _outcomes(self) -> Iterator[tuple[int, Outcome]]:
        for line, record in self._records:
            self._records_read += 1
            if isinstance(record, BadRow):
                yield line, record
                continue
            try:
                fields, meta = self._pick(line, record)
                template = fields.get("template")
                for outcome in self.shape.converter.convert(line, fields, meta):
                    if template and not isinstance(outcome, BadRow):
                        outcome.tools, outcome.chat_template_kwargs = template.tools, template.chat_template_kwargs
                    yield line, outcome
            except BadRow as fault:
                yield line, fault
            except ValidationError:
                yield line, _BAD_TEXT
            except (InvalidInput, TooLarge) as error:
                raise type(error)(f"{self._where.capitalize()} {line}: {error.message}", param=error.param) from None
        yield from self.shape.converter.finish()

    def _pick(self, line: int, record: Record) -> tuple[Record, Record]:
        """A record's parts, as converters take them, and its other columns."""
        shape, record = self.shape, without_filling(record) if self._is_filled else record
        fields, meta = shape.picker.pick(record)
        if "language" in fields:
            check_language(fields["language"], self._options.languages)
            meta[shape.picker.parts["language"]] = fields["language"]
        if unweighted := count_unweighted(fields):
            self._unweighted.add(line)
            self._unweighted.count += unweighted - 1
        if shape.template and (template := shape.template.take(record, fields, meta)):
            fields["template"] = template
        if shape.lists:
            shape.lists.rewrite(fields, meta)
        return fields, meta

    def _admit(self, line: int, row: Row) -> bytes | BadRow:
        if type(row) is PairRow and reply_key(row.chosen) == reply_key(row.rejected):
            return LeftOut("identical", "The chosen and rejected replies are the same text.")
        try:
            encoded = encode_row(row)
        except (PydanticSerializationError, UnicodeError):
            return _BAD_TEXT
        if self._options.duplicates == "drop":
            if (identity := hash(Tally.identify(row))) in self._seen:
                return LeftOut("duplicate", "It repeats an earlier row.")
            self._seen.add(identity)
        self._tally.add(line, row)
        return encoded

    def _skip(self, line: int, fault: BadRow) -> None:
        if not isinstance(fault, LeftOut):
            self._faults += 1
            if self._options.bad_rows == "error":
                raise DataError(
                    f"{self._where.capitalize()} {line}: {fault.detail} Mend it, or leave it out with `bad_rows=skip`.",
                    param="bad_rows",
                )
        if fault.reason not in self._skipped:
            self._skipped[fault.reason] = Skipped(reason=fault.reason, detail=fault.detail)
        self._skipped[fault.reason].add(line)

    def _no_rows(self) -> DataError:
        if not self._records_read:
            return DataError("The data has no rows. A table needs a header and rows below it.", param="file")
        causes = " ".join(
            f"{one.count:,} left out as {one.reason}, first at {self._where} {one.lines[0]}: {one.detail}"
            for one in self._by_count()[:3]
        )
        sentences = ["No usable row is left.", causes or "There are no ranked replies."]
        if self._head and self._faults:
            sentences += [Columns(self._head, {}).described(), *self.shape.notes]
        return DataError(" ".join(sentences).encode(errors="replace").decode(), param="file")

    def _by_count(self) -> list[Skipped]:
        return sorted(self._skipped.values(), key=lambda one: -one.count)

    def report(self) -> DatasetReport:
        if not self._tally.rows:
            raise self._no_rows()
        picker, template = self.shape.picker, self.shape.template
        parts = picker.parts | (template.columns if template else {})
        extra = [name for name in picker.extra_columns if name not in parts.values() and self.shape.name != "oasst1"]
        report = DatasetReport(
            kind=self.shape.converter.kind,
            shape=self.shape.name,
            origin=self._source.origin,
            columns={part: _printable(column) for part, column in parts.items()},
            extra_columns=list(map(_printable, extra[:100])),
            records=self._records_read,
            rows=self._tally.rows,
            skipped=sum(one.count for one in self._skipped.values()),
            skipped_by_reason=self._by_count(),
        )
        self._tally.fill(report)
        if identical := self._skipped.get("identical"):
            report.identical = Finding(count=identical.count, lines=identical.lines)
        if dropped := self._skipped.get("duplicate"):
            report.duplicates = Finding(count=dropped.count, lines=dropped.lines)
        report.notes = [*self._notes(report), *cautions(report, self._tally, self.shape.unused_texts)]
        report.notes = [note.encode(errors="replace").decode() for note in report.notes]  # they quote column names
        return report

    def _notes(self, report: DatasetReport) -> Iterator[str]:
        yield from (*self._source.notes, *self.shape.notes, *self.shape.converter.notes())
        yield from self.shape.template.notes() if self.shape.template else ()
        if self._unweighted.count:
            yield (
                f"{self._unweighted.count:,} message(s) have `weight: 0`, which is not supported: they are trained on "
                f"like any other. The first is at {self._where} {self._unweighted.lines[0]}. To learn each "
                "conversation's last reply alone, set `sft.train_on: last`."
            )
        if self._faults > report.rows / 10:
            yield f"{self._faults:,} row(s) could not be read. Check why before you train on the rest."


def _printable(name: str) -> str:
    return name[:200].encode(errors="replace").decode()
