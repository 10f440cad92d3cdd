"""Writing files and folders so that they appear complete or not at all, and reading versioned records."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from prefloop.errors import Conflict

STAGING_PREFIX = ".staging-"

Record = TypeVar("Record", bound=BaseModel)


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """A folder to fill. On success it is flushed to disk and renamed to `destination`; otherwise it is removed."""
    staging = _staging_path(destination)
    staging.mkdir(parents=True)
    try:
        yield staging
        for path in [*staging.rglob("*"), staging]:
            _flush(path)
        staging.rename(destination)
        _flush(destination.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def require_free_folder(folder: Path) -> None:
    """Refuse a user's destination that `staged_folder` could not be renamed to, before the work is done."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Conflict(f"{folder} exists and is not an empty folder. Choose another place, or empty it.")


def write_file(destination: Path, content: bytes) -> None:
    """Create or replace one file in a single step."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging = _staging_path(destination)
    try:
        staging.write_bytes(content)
        _flush(staging)
        staging.replace(destination)
    finally:
        staging.unlink(missing_ok=True)


def write_record(path: Path, record: BaseModel) -> None:
    write_file(path, record.model_dump_json(indent=2).encode())


def read_record(path: Path, record_type: type[Record]) -> Record:
    """Read a JSON file whose type has a `format_version` field, refusing one from a later release."""
    return parse_record(path.read_bytes(), path.name, record_type)


def parse_record(content: bytes, name: str, record_type: type[Record]) -> Record:
    document = json.loads(content)
    known = record_type.model_fields["format_version"].default
    if document.get("format_version", known) > known:
        raise Conflict(
            f"{name} has format version {document['format_version']}, and this release reads up to {known}. "
            "Upgrade Prefloop.",
            code="newer_format",
        )
    return record_type.model_validate(document)


def _staging_path(destination: Path) -> Path:
    return destination.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
