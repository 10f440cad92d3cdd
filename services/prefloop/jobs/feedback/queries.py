"""Reading collections and their rows."""

from collections.abc import Iterator
from contextlib import closing

from sqlalchemy import ColumnElement, Connection, select

from prefloop.errors import InvalidInput
from prefloop.jobs.db.database import AnyRow, fetch_page
from prefloop.jobs.feedback.collections import IS_KEPT, feedback_row, no_collection
from prefloop.jobs.feedback.tables import feedback_collections, feedback_rows
from prefloop.jobs.store import Store
from prefloop.spec.feedback import Collection, FeedbackRow
from prefloop.spec.records import Page
from prefloop.spec.report import ClassBalance

_PAGE_CHARACTERS = 16 * 2**20
_ROWS_AT_ONCE = 100

_COLLECTIONS = select(feedback_collections).where(feedback_collections.c.kind.is_not(None))


def list_collections(store: Store, *, after: str | None = None, limit: int = 50) -> Page[Collection]:
    """By name."""
    query = _COLLECTIONS.where(feedback_collections.c.name > (after or "")).order_by(feedback_collections.c.name)
    with store.database.read() as connection:
        rows, has_more = fetch_page(connection, query, limit)
    return Page(data=list(map(_collection, rows)), has_more=has_more)


def get_collection(connection: Connection, name: str) -> Collection:
    if row := connection.execute(_COLLECTIONS.filter_by(name=name)).first():
        return _collection(row)
    raise no_collection(name)


def list_rows(
    store: Store,
    collection: str,
    *,
    after: str | None = None,
    line: int | None = None,
    limit: int = 50,
    newest_first: bool = False,
) -> Page[FeedbackRow]:
    """A page of long rows ends early."""
    rows: list[FeedbackRow] = []
    characters = 0
    with store.database.read() as connection:
        get_collection(connection, collection)
        which = [] if line is None else [feedback_rows.c.line == line]
        if after:
            last = _line_of(connection, collection, after)
            which.append(feedback_rows.c.line < last if newest_first else feedback_rows.c.line > last)
        for stored in kept_rows(connection, collection, *which, limit=limit + 1, newest_first=newest_first):
            if len(rows) == limit or characters > _PAGE_CHARACTERS:
                return Page(data=rows, has_more=True)
            rows.append(feedback_row(stored, stored.content))
            characters += len(stored.content)
    return Page(data=rows, has_more=False)


def kept_rows(
    connection: Connection,
    collection: str,
    *which: ColumnElement[bool],
    limit: int | None = None,
    newest_first: bool = False,
) -> Iterator[AnyRow]:
    """As they were when the first was read, since it is one statement. Few are held in memory at a time."""
    query = select(feedback_rows).filter_by(collection=collection).where(IS_KEPT, *which)
    order = feedback_rows.c.line.desc() if newest_first else feedback_rows.c.line.asc()
    query = query.order_by(order).limit(limit).execution_options(yield_per=_ROWS_AT_ONCE)
    with closing(connection.execute(query)) as rows:
        yield from rows


def _line_of(connection: Connection, collection: str, row_id: str) -> int:
    line = connection.scalar(select(feedback_rows.c.line).filter_by(collection=collection, id=row_id))
    if line is None:
        raise InvalidInput(f"after: {collection} has no row {row_id[:100]!a}. Give a row's `id`.", param="after")
    return line


def _collection(row: AnyRow) -> Collection:
    balance = ClassBalance(desirable=row.desirable, undesirable=row.row_count - row.desirable)
    return Collection(
        name=row.name,
        kind=row.kind,
        rows=row.row_count,
        class_balance=balance if row.kind == "labels" else None,
        created_at=row.created_at,
        updated_at=row.updated_at,
    )
