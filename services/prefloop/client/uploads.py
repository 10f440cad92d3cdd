"""Local data: a file, a list of dicts or a `datasets.Dataset`."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeGuard

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from prefloop.data.nulls import without_filling
from prefloop.data.records import with_class_names
from prefloop.errors import DataError, NotFound
from prefloop.spec.base import validate
from prefloop.spec.intake import IntakeOptions

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any] | BaseModel]


@dataclass(frozen=True)
class LocalData:
    data: Data
    options: dict[str, Any] = field(default_factory=dict)


def is_dataset_id(source: object) -> TypeGuard[str]:
    """Any other text is a path."""
    return isinstance(source, str) and re.fullmatch(r"ds_[0-9A-Za-z]+", source) is not None


@contextmanager
def open_data(data: Data) -> Iterator[tuple[str, IO[bytes]]]:
    """A name and a file to send. Rows are written out one by one, so a large data set is never held in memory."""
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        if not path.is_file():
            raise NotFound(f"There is no file {path}. Check the path.")
        with path.open("rb") as source:
            yield path.name, source
        return
    with tempfile.TemporaryFile() as file:
        for index, row in enumerate(with_class_names(data)):  # the server could not tell what class 0 stands for
            file.write(_row_line(index, without_filling(row) if hasattr(data, "features") else row))
        file.seek(0)
        yield "rows.jsonl", file


def form_fields(options: Mapping[str, Any]) -> dict[str, str]:
    """Intake options as the upload route takes them."""
    checked = validate(IntakeOptions, options, DataError).model_dump(exclude_defaults=True)
    return {name: _form_value(value) for name, value in checked.items()}


def _form_value(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(value) if isinstance(value, list) else json.dumps(value)


def _row_line(index: int, row: object) -> bytes:
    if not isinstance(row, Mapping | BaseModel):
        raise DataError(
            f"Row {index} is a {type(row).__name__}, not a dict. Give a list of dicts, one split of a data set "
            "(dataset['train']), or a data frame's to_dict('records')."
        )
    try:
        return json.dumps(dict(row), default=_json_value).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise DataError(f"Row {index} cannot be written as JSON ({error}). Remove or convert that column.") from error


def _json_value(value: Any) -> Any:
    # A formatted data set gives NumPy or torch values.
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
