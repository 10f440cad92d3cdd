"""From a multipart form to a recorded dataset. A refused upload leaves nothing behind."""

import errno
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Annotated

from fastapi import Depends, Request
from starlette.datastructures import FormData, UploadFile

from prefloop.data.intake import ingest_file
from prefloop.data.limits import Limits
from prefloop.errors import InvalidInput, PrefloopError
from prefloop.jobs.db.database import new_id
from prefloop.jobs.registry.datasets import create_dataset
from prefloop.jobs.store import Store
from prefloop.spec.base import validate
from prefloop.spec.documents import UNSTORABLE
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.records import Dataset

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class DiskFull(PrefloopError):
    code = "disk_full"
    status = 507


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    filename: str
    name: str
    options: IntakeOptions
    limits: Limits


async def _receive(request: Request) -> AsyncIterator[Upload]:
    with reporting_full_disk():
        async with request.form(max_files=1, max_fields=50) as form:
            yield _read_form(form, Limits(upload_bytes=request.app.state.settings.max_upload_bytes))


ReceivedUpload = Annotated[Upload, Depends(_receive)]


def _read_form(form: FormData, limits: Limits) -> Upload:
    file = form.get("file")
    if not isinstance(file, UploadFile):
        raise InvalidInput(
            "file: Send the data as a multipart file named `file`, like `curl -F file=@pairs.jsonl`.", param="file"
        )
    fields: dict[str, str] = {}
    for key, value in form.multi_items():
        if isinstance(value, str) and value:  # a form sends the fields that were left blank too
            if UNSTORABLE.search(value) or key in fields:
                raise InvalidInput(f"{key[:80]}: Give this once, as plain text.", param=key)
            fields[key] = value
    filename = _UNPRINTABLE.sub("\ufffd", re.split(r"[/\\]", file.filename or "")[-1])[-200:] or "upload"
    name = _UNPRINTABLE.sub("\ufffd", fields.pop("name", filename))[:200]
    return Upload(file.file, filename, name, validate(IntakeOptions, fields), limits)


def store_upload(store: Store, upload: Upload, idempotency_key: str | None) -> Dataset:
    store.ping()  # before any work, since a folder is kept while the database cannot say whether it is needed
    dataset_id = new_id("ds")
    folder = store.layout.dataset(dataset_id)
    with reporting_full_disk(), store.storage.working_in(folder):
        stored = ingest_file(upload.file, folder, upload.options, filename=upload.filename, limits=upload.limits)
        return create_dataset(store, dataset_id, upload.name, stored.report, idempotency_key=idempotency_key)


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFull("The server's disk is full. Make room in its home and its TMPDIR, and upload again.") from error
