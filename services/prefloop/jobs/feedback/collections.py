"""Adding rows to a collection and taking them back, inside the caller's transaction.

Each locks the collection's own row first. So none needs the lock of `Database.write`, and lines follow commits.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, true, update
from sqlalchemy.dialects import postgresql, sqlite

from prefloop.data.intake import encode_row
from prefloop.errors import InvalidInput, NotFound, PrefloopError
from prefloop.jobs.db.database import AnyRow, Now, digest, new_id, reused_key
from prefloop.jobs.feedback.tables import feedback_collections, feedback_rows
from prefloop.spec.data import is_collection_name
from prefloop.spec.feedback import PARTS, FeedbackKind, FeedbackRow
from prefloop.spec.rows import LabelRow, PairRow

IS_KEPT = feedback_rows.c.content.is_not(None)

_LOCK = select(feedback_collections, Now().label("now")).with_for_update()


class _Record(NamedTuple):
    """As `feedback_rows` holds it."""

    id: str
    collection: str
    line: int
    content: str | None
    label: bool | None
    key_digest: str | None
    row_digest: str | None
    created_at: float


def add_row(
    connection: Connection, collection: str, row: PairRow | LabelRow, *, idempotency_key: str | None = None
) -> FeedbackRow:
    """The first row makes the collection. A key that was used in it before returns what it did then."""
    (outcome,) = add_rows(connection, collection, [(row, idempotency_key)])
    if isinstance(outcome, PrefloopError):
        raise outcome
    return outcome


def add_rows(
    connection: Connection, collection: str, rows: Sequence[tuple[PairRow | LabelRow, str | None]]
) -> list[FeedbackRow | PrefloopError]:
    """As `add_row` for each row with its key, in as few statements as for one. A refusal is that row's alone."""
    state = _lock(connection, collection) or _create(connection, collection)
    kind = state.kind or _kind(rows[0][0])
    by_key = _posted(connection, collection, [digest(key) for _, key in rows if key is not None])
    new: list[_Record] = []
    outcomes: list[FeedbackRow | PrefloopError] = []
    for row, key in rows:
        content, label = encode_row(row).decode(), row.label if isinstance(row, LabelRow) else None
        # With the key in it, the digest of a row that was taken back confirms no guess at its text.
        key_digest, row_digest = (None, None) if key is None else (digest(key), digest([key, json.loads(content)]))
        if earlier := by_key.get(key_digest):
            is_repeat = earlier.row_digest == row_digest
            outcomes.append(feedback_row(earlier, content) if is_repeat else reused_key(earlier.id, "row", "row"))
        elif _kind(row) != kind:
            outcomes.append(_wrong_kind(collection, kind))
        else:
            line = state.last_line + len(new) + 1
            record = _Record(new_id("fb"), collection, line, content, label, key_digest, row_digest, state.now)
            new.append(record)
            outcomes.append(feedback_row(record, content))
            if key is not None:
                by_key[key_digest] = record
    if new:
        connection.execute(insert(feedback_rows), [record._asdict() for record in new])
        first = {} if state.kind else {"kind": kind, "created_at": state.now}
        _count(connection, state, len(new), sum(bool(each.label) for each in new), last_line=new[-1].line, **first)
    return outcomes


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


def claim_collection(connection: Connection, collection: str, kind: FeedbackKind) -> None:
    """Make sure that rows of `kind` can be added, by making the collection before another kind's first row does."""
    state = _lock(connection, collection) or _create(connection, collection)
    if state.kind is None:
        _count(connection, state, 0, 0, kind=kind, created_at=state.now)
    elif state.kind != kind:
        raise _wrong_kind(collection, state.kind)


def feedback_row(stored: AnyRow | _Record, content: str) -> FeedbackRow:
    return FeedbackRow(id=stored.id, line=stored.line, created_at=stored.created_at, **json.loads(content))


def no_collection(name: str) -> NotFound:
    message = f"There is no feedback collection {name[:100]!a}. See `prefloop feedback list`."
    return NotFound(message, code="collection_not_found")


def _lock(connection: Connection, collection: str) -> AnyRow | None:
    return connection.execute(_LOCK.where(feedback_collections.c.name == collection)).first()


def _create(connection: Connection, collection: str) -> AnyRow:
    """Two first rows may arrive at once."""
    _check_name(collection)
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    empty = {"last_line": 0, "row_count": 0, "desirable": 0, "created_at": Now(), "updated_at": Now()}
    connection.execute(dialect.insert(feedback_collections).values(name=collection, **empty).on_conflict_do_nothing())
    return connection.execute(_LOCK.where(feedback_collections.c.name == collection)).one()


def _count(connection: Connection, state: AnyRow, rows: int, desirable: int, **values: Any) -> None:
    counts = {"row_count": state.row_count + rows, "desirable": state.desirable + desirable, "updated_at": Now()}
    connection.execute(update(feedback_collections).filter_by(name=state.name).values(counts | values))


def _uncount(connection: Connection, collection: str, which: ColumnElement[bool]) -> int:
    state = _lock(connection, collection)
    if state is None or state.kind is None:
        raise no_collection(collection)
    counts = select(func.count(), func.count().filter(feedback_rows.c.label))
    rows, desirable = connection.execute(counts.where(feedback_rows.c.collection == collection, IS_KEPT, which)).one()
    if rows:
        _count(connection, state, -rows, -desirable)
    return rows


def _posted(connection: Connection, collection: str, key_digests: list[str]) -> dict[str | None, _Record]:
    query = select(feedback_rows).filter_by(collection=collection).where(feedback_rows.c.key_digest.in_(key_digests))
    return {row.key_digest: _Record(**row._asdict()) for row in connection.execute(query)}


def _kind(row: PairRow | LabelRow) -> FeedbackKind:
    return "pairs" if isinstance(row, PairRow) else "labels"


def _check_name(collection: str) -> None:
    if not is_collection_name(collection):
        raise InvalidInput(
            "collection: Use up to 96 letters, digits, dots, dashes and underscores, starting with a letter or digit, "
            "and nothing that looks like a dataset's id (ds_…).",
            param="collection",
        )


def _wrong_kind(collection: str, held: FeedbackKind) -> InvalidInput:
    parts = " and ".join(f"`{part}`" for part in PARTS[held])
    return InvalidInput(
        f"collection: {collection} holds {held}, which have {parts}, and a collection holds one kind. "
        f"Use another for {'labels' if held == 'pairs' else 'pairs'}.",
        param="collection",
        code="wrong_kind",
    )
