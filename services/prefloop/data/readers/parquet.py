"""Parquet files, a few rows at a time."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from prefloop.data.limits import MIB, Limits
from prefloop.data.records import Numbered, Record, name_classes
from prefloop.errors import DataError

# Small, because a dictionary can repeat one very long text in every row at no cost in the file.
_BATCH_ROWS = 64


def read_parquet(file: IO[bytes], limits: Limits) -> Iterator[Numbered]:
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=MIB, pre_buffer=False)
        groups = [table.metadata.row_group(index) for index in range(table.metadata.num_row_groups)]
        limits.check_expansion(file.seek(0, 2), sum(group.total_byte_size for group in groups))
        yield from enumerate(name_classes(_records(table, limits), _class_names(table.schema_arrow)), 1)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError("The Parquet file is damaged or cut short. Export it again.", param="file") from error


def _records(table: pyarrow.parquet.ParquetFile, limits: Limits) -> Iterator[Record]:
    number = 0
    deep = any(column.max_definition_level >= limits.nesting // 2 for column in table.schema)
    written = {field.name: field.type for field in table.schema_arrow if "arrow.json" in str(field.type)}
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        if batch.nbytes > limits.row_bytes:
            for index in range(batch.num_rows):
                limits.check_row(batch.slice(index, 1).nbytes, "record", number + index + 1)
        for record in batch.to_pylist():
            number += 1
            record |= {name: _with_json_read(record[name], kind) for name, kind in written.items()}
            if deep or written:
                limits.check_nesting(record, "record", number)
            yield record


def _with_json_read(value: Any, kind: pyarrow.DataType) -> Any:
    """Messages and tools differ in their keys, and so the `datasets` library may store each as JSON text."""
    if isinstance(value, str) and isinstance(kind, pyarrow.JsonType):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_with_json_read(one, kind.value_type) for one in value]
    if isinstance(value, dict) and pyarrow.types.is_struct(kind):
        return {field.name: _with_json_read(value.get(field.name), field.type) for field in kind}
    return value


def _class_names(schema: pyarrow.Schema) -> dict[str, list[str]]:
    """The `datasets` library stores a class as its number, and the names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
