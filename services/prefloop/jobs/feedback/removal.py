"""Taking a row back, and deleting a collection. Snapshots are datasets of their own, and stay as they are."""

import time

from sqlalchemy import select

from prefloop.jobs.feedback.collections import drop_collection, drop_rows, remove_row
from prefloop.jobs.feedback.tables import feedback_rows
from prefloop.jobs.store import Store

_ROWS_AT_ONCE = 2000
_PAUSE_SECONDS = 0.02


def take_back(store: Store, collection: str, row_id: str) -> None:
    with store.database.write_own_rows() as connection:
        remove_row(connection, collection, row_id)


def delete_collection(store: Store, collection: str) -> None:
    """In short transactions, with pauses in which a worker can get SQLite's one lock and renew its lease."""
    lines = select(feedback_rows.c.line).filter_by(collection=collection).order_by(feedback_rows.c.line)
    while True:
        with store.database.write_own_rows() as connection:
            if (end := connection.scalar(lines.offset(_ROWS_AT_ONCE).limit(1))) is None:
                return drop_collection(connection, collection)
            drop_rows(connection, collection, feedback_rows.c.line < end)
        time.sleep(_PAUSE_SECONDS)
