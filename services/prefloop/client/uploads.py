"""Local data: a file, a list of dicts or a `datasets.Dataset`, and the places where a spec names one."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeGuard

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from prefloop.data.nulls import without_filling
from prefloop.data.records import with_class_names
from prefloop.errors import DataError, NotFound, SpecError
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


def replace_local_data(
    spec: Mapping[str, Any], folder: Path, upload: Callable[[LocalData], str], *, must_exist: bool = True
) -> dict[str, Any]:
    """The spec with an id from `upload` wherever it holds rows, a path relative to `folder`, or `{file: path, …}`."""
    if not isinstance(spec.get("data"), Mapping):
        return dict(spec)

    def replace(field: str, source: Any) -> Any:
        local = find_local_data(field, source, folder, must_exist)
        return source if local is None else upload(local)

    data = dict(spec["data"])
    for name in ("train", "eval"):
        source = data.get(name)
        if name == "eval" and isinstance(source, Mapping) and not source.keys() & {"file", "hub", "split"}:
            data[name] = {key: replace(f"data.eval.{key}", one) for key, one in source.items()}
        elif source is not None:
            data[name] = replace(f"data.{name}", source)
    return {**spec, "data": data}


def find_local_data(field: str, source: Any, folder: Path, must_exist: bool) -> LocalData | None:
    options = {}
    if isinstance(source, Mapping) and "file" in source:
        options = dict(source)
        source = options.pop("file")
        if not isinstance(source, str | os.PathLike):
            raise SpecError(f"{field}.file: Give a path.", param=f"{field}.file")
    elif is_dataset_id(source):
        return None
    if not isinstance(source, str | os.PathLike):
        return (
            LocalData(source) if isinstance(source, Iterable) and not isinstance(source, Mapping | BaseModel) else None
        )
    path = folder / Path(source).expanduser()
    if must_exist and not path.is_file():
        raise SpecError(
            f"{field}: There is no file {path}. Give a file, an uploaded dataset's id (ds_…), "
            "or a hub data set as {hub: owner/name}.",
            param=field,
        )
    return LocalData(path, options)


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
