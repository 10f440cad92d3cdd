"""The handle that every function in this package takes: the database, the broker and the storage."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, select
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from prefloop.errors import Unavailable
from prefloop.jobs.broker import Broker
from prefloop.jobs.db import tables
from prefloop.jobs.db.database import Database
from prefloop.jobs.db.upgrade import migrate
from prefloop.jobs.settings import JobSettings
from prefloop.storage.base import Storage
from prefloop.storage.layout import Layout
from prefloop.storage.opening import open_storage

logger = logging.getLogger(__name__)


def through_outage(stop: Callable[[RetryCallState], bool]) -> Retrying:
    """Calls a function again while the database or bucket is down. Raises its `Unavailable` once `stop` says so."""

    def warn(state: RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            logger.warning("%s Waiting for it.", state.outcome.exception())

    retry = retry_if_exception_type(Unavailable)
    return Retrying(retry=retry, stop=stop, wait=wait_fixed(0.5), before_sleep=warn, reraise=True)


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
        through_outage(stop_after_delay(wait_seconds))(migrate, store.database)
        return store

    @property
    def storage(self) -> Storage:
        return open_storage(self.settings)

    def ping(self) -> None:
        with self.database.read() as connection:
            connection.execute(select(tables.jobs.c.id).limit(1))

    @contextmanager
    def deleting(self, folder: Path, *, has_files: bool = True) -> Iterator[Connection]:
        """A transaction that takes `folder` with it. Readers find the folder whole or not at all."""
        with self.storage.withdrawing(folder, has_files=has_files) as hide, self.database.write() as connection:
            yield connection
            hide()

    def await_readers(self) -> None:
        """After a change to a model's versions or aliases: whoever is told of it next will be served by it."""
        time.sleep(self.storage.stale_seconds)

    def close(self) -> None:
        self.broker.close()
        self.database.engine.dispose()
