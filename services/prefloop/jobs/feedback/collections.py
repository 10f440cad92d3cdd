"""Adding rows to a collection and taking them back, inside the caller's transaction.

Each locks the collection's own row first. So none needs the lock of `Database.write`, and lines follow commits.
"""

import json
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, true, update
from sqlalchemy.dialects import postgresql, sqlite

from prefloop.data.intake import encode_row
from prefloop.errors import Conflict, InvalidInput, NotFound
from prefloop.jobs.db.database import AnyRow, Now, digest, new_id
from prefloop.jobs.feedback.tables import feedback_collections, feedback_rows
from prefloop.spec.data import is_collection_name
from prefloop.spec.feedback import FeedbackKind, FeedbackRow
from prefloop.spec.rows import LabelRow, PairRow

IS_KEPT = feedback_rows.c.content.is_not(None)

_FIELDS = {"pairs": "`chosen` and `rejected`", "labels": "`completion` and `label`"}

# Building a post's statements would take longer than running them.
_IS_NAMED = feedback_collections.c.name == bindparam("collection")
_LOCK = select(feedback_collections).where(_IS_NAMED).with_for_update()
_COUNT = update(feedback_collections).where(_IS_NAMED).values(updated_at=Now())
_POSTED = select(feedback_rows).filter_by(collection=bindparam("collection"), key_digest=bindparam("key_digest"))
_INSERT = (
    insert(feedback_rows)
    .values(created_at=Now())
    .returning(feedback_rows.c.id, feedback_rows.c.line, feedback_rows.c.created_at)
)


def add_row(
    connection: Connection, collection: str, row: PairRow | LabelRow, *, idempotency_key: str | None = None
) -> FeedbackRow:
    """The first row makes the collection. A key that was used in it before returns what it did then."""
    kind: FeedbackKind = "pairs" if isinstance(row, PairRow) else "labels"
    content = encode_row(row).decode()
    state = _lock(connection, collection) or _create(connection, collection)
    digests = {}
    if idempotency_key is not None:
        # With the key in it, the digest of a row that was taken back confirms no guess at its text.
        digests = {"key_digest": digest(idempotency_key), "row_digest": digest([idempotency_key, json.loads(content)])}
        if earlier := _posted(connection, collection, **digests):
            return feedback_row(earlier, content)
    _check_kind(state, kind)
    line = state.last_line + 1
    if state.kind is None:
        connection.execute(update(feedback_collections).filter_by(name=collection).values(kind=kind, created_at=Now()))
    label = row.label if isinstance(row, LabelRow) else None
    _count(connection, state, 1, bool(label), last_line=line)
    values = {"id": new_id("fb"), "collection": collection, "line": line, "content": content, "label": label}
    return feedback_row(connection.execute(_INSERT, values | digests).one(), content)


def remove_row(connection: Connection, collection: str, row_id: str) -> None:
    if not _uncount(connection, collection, feedback_rows.c.id == row_id):
        raise NotFound(
            f"{collection} has no row {row_id[:100]!a}, or it was taken back. See GET /v1/feedback/{collection}.",
            code="feedback_not_found",
        )
    connection.execute(update(feedback_rows).filter_by(id=row_id).values(content=None, label=None))


def drop_rows(connection: Connection, collection: str, which: ColumnElement[bool]) -> None:
    """Unlike `remove_row`, this forgets their keys too."""
    _uncount(connection, collection, which)
    connection.execute(delete(feedback_rows).filter_by(collection=collection).where(which))


def drop_collection(connection: Connection, collection: str) -> None:
    drop_rows(connection, collection, true())
    connection.execute(update(feedback_collections).filter_by(name=collection).values(kind=None))


def require_kind(connection: Connection, collection: str, kind: FeedbackKind) -> None:
    """Raise unless rows of `kind` can be added. A collection that has yet to be made takes either."""
    _check_name(collection)
    if state := connection.execute(select(feedback_collections).filter_by(name=collection)).first():
        _check_kind(state, kind)


def feedback_row(stored: AnyRow, content: str) -> FeedbackRow:
    return FeedbackRow(id=stored.id, line=stored.line, created_at=stored.created_at, **json.loads(content))


def no_collection(name: str) -> NotFound:
    message = f"There is no feedback collection {name[:100]!a}. See `prefloop feedback list`."
    return NotFound(message, code="collection_not_found")


def _lock(connection: Connection, collection: str) -> AnyRow | None:
    return connection.execute(_LOCK, {"collection": collection}).first()


def _create(connection: Connection, collection: str) -> AnyRow:
    """Two first rows may arrive at once."""
    _check_name(collection)
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    empty = {"last_line": 0, "row_count": 0, "desirable": 0, "created_at": Now(), "updated_at": Now()}
    connection.execute(dialect.insert(feedback_collections).values(name=collection, **empty).on_conflict_do_nothing())
    return connection.execute(_LOCK, {"collection": collection}).one()


def _count(connection: Connection, state: AnyRow, rows: int, desirable: int, **values: Any) -> None:
    counts = {"row_count": state.row_count + rows, "desirable": state.desirable + desirable}
    connection.execute(_COUNT, {"collection": state.name, **counts, **values})


def _uncount(connection: Connection, collection: str, which: ColumnElement[bool]) -> int:
    state = _lock(connection, collection)
    if state is None or state.kind is None:
        raise no_collection(collection)
    counts = select(func.count(), func.count().filter(feedback_rows.c.label))
    rows, desirable = connection.execute(counts.where(feedback_rows.c.collection == collection, IS_KEPT, which)).one()
    if rows:
        _count(connection, state, -rows, -desirable)
    return rows


def _posted(connection: Connection, collection: str, key_digest: str, row_digest: str) -> AnyRow | None:
    earlier = connection.execute(_POSTED, {"collection": collection, "key_digest": key_digest}).first()
    if earlier and earlier.row_digest != row_digest:
        raise Conflict(
            f"This Idempotency-Key made {earlier.id}, from another row. Use a new key for a new row.",
            param="Idempotency-Key",
            code="idempotency_conflict",
        )
    return earlier


def _check_name(collection: str) -> None:
    if not is_collection_name(collection):
        raise InvalidInput(
            "collection: Use up to 96 letters, digits, dots, dashes and underscores, starting with a letter or digit, "
            "and nothing that looks like a dataset's id (ds_…).",
            param="collection",
        )


def _check_kind(state: AnyRow, kind: FeedbackKind) -> None:
    if state.kind not in (None, kind):
        raise InvalidInput(
            f"collection: {state.name} holds {state.kind}, which have {_FIELDS[state.kind]}, and a collection holds "
            f"one kind. Use another for {kind}.",
            param="collection",
            code="wrong_kind",
        )
