"""Uploaded datasets. Their rows lie in the storage, and their reports here."""

from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select

from prefloop.errors import NotFound, Unavailable
from prefloop.jobs.db.database import AnyRow, Now, digest, fetch_page, reused_key
from prefloop.jobs.db.tables import datasets
from prefloop.jobs.queue.needs import refuse_if_needed
from prefloop.jobs.store import Store
from prefloop.spec.records import Dataset, Page
from prefloop.spec.report import DatasetReport
from prefloop.storage.datasets import StoredDataset, open_dataset


def create_dataset(
    store: Store, dataset_id: str, name: str, report: DatasetReport, *, idempotency_key: str | None = None
) -> Dataset:
    """Store and record a dataset whose folder, `store.layout.dataset(dataset_id)`, is whole on this disk.

    A key that was used before returns the dataset that it made then. Unless it is recorded, the folder is removed.
    The caller is `working_in` that folder.
    """
    folder = store.layout.dataset(dataset_id)
    try:
        store.storage.commit(folder)
        return _record(store, dataset_id, name, report, None if idempotency_key is None else digest(idempotency_key))
    finally:
        # A commit whose answer was lost has still recorded it, so it stays while the database cannot say.
        with suppress(Unavailable):
            try:
                get_dataset(store, dataset_id)
            except NotFound:
                store.storage.remove(folder)


def _record(store: Store, dataset_id: str, name: str, report: DatasetReport, key: str | None) -> Dataset:
    with store.database.write() as connection:
        earlier = connection.execute(select(datasets).filter_by(key_digest=key)).first() if key else None
        if earlier is None:
            new = insert(datasets).values(
                id=dataset_id, name=name, report=report.model_dump(mode="json"), key_digest=key, created_at=Now()
            )
            return _dataset(connection.execute(new.returning(datasets)).one())
    if open_dataset(store.storage, earlier.id).digest != StoredDataset(store.layout.dataset(dataset_id)).digest:
        raise reused_key(earlier.id, "file", "upload")
    return _dataset(earlier)


def find_dataset(store: Store, idempotency_key: str) -> Dataset | None:
    with store.database.read() as connection:
        row = connection.execute(select(datasets).filter_by(key_digest=digest(idempotency_key))).first()
    return _dataset(row) if row else None


def get_dataset(store: Store, dataset_id: str) -> Dataset:
    with store.database.read() as connection:
        return _dataset(_row(connection, dataset_id))


def list_datasets(store: Store, *, after: str | None = None, limit: int = 50) -> Page[Dataset]:
    """Newest first."""
    query = select(datasets).order_by(datasets.c.id.desc())
    with store.database.read() as connection:
        rows, has_more = fetch_page(connection, query.where(datasets.c.id < after) if after else query, limit)
    return Page(data=[_dataset(row) for row in rows], has_more=has_more)


def delete_dataset(store: Store, dataset_id: str) -> None:
    with store.deleting(store.layout.dataset(dataset_id)) as connection:
        _row(connection, dataset_id)
        refuse_if_needed(connection, "dataset", [dataset_id])
        connection.execute(delete(datasets).where(datasets.c.id == dataset_id))


def _row(connection: Connection, dataset_id: str) -> AnyRow:
    row = connection.execute(select(datasets).where(datasets.c.id == dataset_id)).first()
    if row is None:
        raise NotFound(f"There is no dataset {dataset_id[:100]!a}. See GET /v1/datasets.", code="dataset_not_found")
    return row


def _dataset(row: AnyRow) -> Dataset:
    return Dataset.model_validate(row.report | {"id": row.id, "name": row.name, "created_at": row.created_at})
