"""Deleting a row and its folder together."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from prefloop.jobs.store import Store


@contextmanager
def deleting(store: Store, folder: Path) -> Iterator[Connection]:
    """A transaction that takes `folder` with it. Readers find the folder whole or not at all."""
    trash = folder.with_name(f".deleted-{uuid.uuid4().hex}")
    try:
        with store.database.write() as connection:
            yield connection
            if folder.exists():
                folder.rename(trash)
    except BaseException:
        if trash.exists():
            trash.rename(folder)
        raise
    shutil.rmtree(trash, ignore_errors=True)
