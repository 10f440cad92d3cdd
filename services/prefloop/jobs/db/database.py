"""Transactions that behave alike on SQLite and PostgreSQL, the database's clock, and the keys of new rows."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, Row, Select, create_engine, event, exc, func, make_url, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement
from ulid import ULID

from prefloop.errors import Conflict, InvalidInput, Unavailable
from prefloop.files import write_file
from prefloop.jobs.settings import JobSettings
from prefloop.logs import redact

AnyRow = Row[*tuple[Any, ...]]

_LOCK_KEY = int.from_bytes(b"prefloop")
_SPARE_BYTES = 4 << 20
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, the only one that leases trust."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"


class Database:
    def __init__(self, settings: JobSettings) -> None:
        self.engine = _create_engine(_url(settings))
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._spare_room = Path(f"{self.engine.url.database}-spare") if self.is_sqlite else None

    def keep_spare_room(self) -> None:
        """SQLite shares its disk with the checkpoints. This file makes way when that fills, so a job can say so."""
        if self._spare_room and not self._spare_room.exists():
            with suppress(OSError):
                write_file(self._spare_room, os.urandom(_SPARE_BYTES))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that runs alone among its kind, so that what it has checked stays true until it commits."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            if not self.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_LOCK_KEY)))
            yield connection

    @contextmanager
    def write_own_rows(self) -> Iterator[Connection]:
        """For the frequent writes of a worker to one job, or to its own row. It must update that row first."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if self.is_sqlite:
                    # A transaction that reads and only then asks to write can fail at once, whatever the timeout.
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except (OverflowError, exc.DataError) as error:
            raise InvalidInput("A number is too large. Use a smaller one.") from error
        except exc.TimeoutError as error:
            raise Unavailable("The database is overloaded. Try again.", code="database_unavailable") from error
        except exc.DBAPIError as error:
            if not error.connection_invalidated and not isinstance(error, exc.OperationalError | exc.InterfaceError):
                raise
            if self._spare_room and getattr(error.orig, "sqlite_errorcode", None) in _NO_ROOM:
                self._spare_room.unlink(missing_ok=True)
            reason = redact(str(error.orig)).strip().partition("\n")[0]
            raise Unavailable(f"The database is not available ({reason}).", code="database_unavailable") from error


def _url(settings: JobSettings) -> URL:
    if settings.database_url is None:
        settings.database_file.parent.mkdir(parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(settings.database_file))
    problem = InvalidInput("PREFLOOP_DATABASE_URL must be postgresql://user:password@host/name or sqlite:///file.")
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise problem from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise problem
    return url


def _create_engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, connect_args={"timeout": 20, "isolation_level": None}, max_overflow=-1)
        event.listen(engine, "connect", _configure_sqlite)
    else:
        options = {name: value for name, value in _POSTGRES_OPTIONS.items() if name not in url.query}
        engine = create_engine(url, connect_args=options, pool_pre_ping=True, max_overflow=15, hide_parameters=True)
        event.listen(engine, "connect", _configure_postgres)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _configure_postgres(connection: Any, _: object) -> None:
    # A process that freezes inside a transaction must not keep its locks.
    connection.execute("SET idle_in_transaction_session_timeout = '10s'")
    connection.commit()


def fetch_page(connection: Connection, query: Select[*tuple[Any, ...]], limit: int) -> tuple[Sequence[AnyRow], bool]:
    """Up to `limit` rows, and whether more follow."""
    rows = connection.execute(query.limit(limit + 1)).all()
    return rows[:limit], len(rows) > limit


def new_id(prefix: str) -> str:
    """Ids sort by the time they were made, in one process also within a millisecond."""
    return f"{prefix}_{ULID()}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def reused_key(made: str, source: str, thing: str) -> Conflict:
    message = f"This Idempotency-Key made {made}, from another {source}. Use a new key for a new {thing}."
    return Conflict(message, param="Idempotency-Key", code="idempotency_conflict")
