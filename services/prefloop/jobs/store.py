"""The handle that every function in this package takes: the database, the broker and the artifact folder."""

import logging
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, select

from prefloop.errors import Unavailable
from prefloop.jobs.broker import Broker
from prefloop.jobs.db import tables
from prefloop.jobs.db.database import Database
from prefloop.jobs.db.upgrade import migrate
from prefloop.jobs.settings import JobSettings
from prefloop.storage.layout import Layout

logger = logging.getLogger(__name__)


class Store:
    """Safe to share between threads. While the database is down, calls raise `Unavailable`."""

    def __init__(self, settings: JobSettings) -> None:
        self.settings = settings
        self.layout = Layout(settings.artifact_dir)
        self.database = Database(settings)
        self.broker = Broker(settings)

    @classmethod
    def open(cls, settings: JobSettings, *, wait_seconds: float = 60) -> Self:
        """Wait for the database, and migrate it if need be."""
        store = cls(settings)
        deadline = time.monotonic() + wait_seconds
        while True:
            try:
                migrate(store.database)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise
                logger.warning("%s Trying again.", error.message)
                time.sleep(1)
            else:
                return store

    def ping(self) -> None:
        with self.database.read() as connection:
            connection.execute(select(tables.jobs.c.id).limit(1))

    @contextmanager
    def deleting(self, folder: Path) -> Iterator[Connection]:
        """A transaction that takes `folder` with it. Readers find the folder whole or not at all."""
        trash = folder.with_name(f".deleted-{uuid.uuid4().hex}")
        try:
            with self.database.write() as connection:
                yield connection
                if folder.exists():
                    folder.rename(trash)
        except BaseException:
            if trash.exists():
                trash.rename(folder)
            raise
        shutil.rmtree(trash, ignore_errors=True)

    def close(self) -> None:
        self.broker.close()
        self.database.engine.dispose()
