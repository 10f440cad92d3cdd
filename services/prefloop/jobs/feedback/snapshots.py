"""A collection as a job reads it: an ordinary dataset, whose lines are those of the collection."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Select, select

from prefloop.data.tally import Tally, cautions
from prefloop.errors import NotFound, SpecError
from prefloop.files import STAGING_PREFIX
from prefloop.jobs.db.database import new_id
from prefloop.jobs.feedback.collections import IS_KEPT
from prefloop.jobs.feedback.queries import get_collection, kept_rows
from prefloop.jobs.feedback.tables import feedback_collections, feedback_rows
from prefloop.jobs.registry.datasets import create_dataset, find_dataset
from prefloop.jobs.store import Store
from prefloop.spec.feedback import PARTS, Collection
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import dataset_kinds
from prefloop.spec.report import DatasetReport, Origin
from prefloop.spec.rows import ROW_TYPES
from prefloop.storage.datasets import StoredDataset, open_dataset, write_dataset


class Snapshots:
    """One of each collection that a spec names. New ones are drafts, which nobody else sees, until they are kept."""

    def __init__(self, store: Store, spec: JobSpec, drafts: Path) -> None:
        self._store = store
        self._drafts = drafts
        self._taken: dict[str, StoredDataset] = {}
        self.spec = spec.with_snapshots({})
        """Without the snapshots that it had if it was copied from an earlier job."""
        self._sources = self.spec.data.feedback_sources()

    def take(self) -> None:
        for field, source in self._sources.items():
            if source.feedback not in self._taken:
                self._taken[source.feedback] = self._take(field, source.feedback)

    def dataset(self, field: str, source: str) -> StoredDataset:
        """The rows of an entry of `spec.datasets()`, be it feedback or an upload."""
        if field in self._sources:
            return self._taken[self._sources[field].feedback]
        return open_dataset(self._store.storage, source)

    def keep(self) -> JobSpec:
        """The spec to store, with the id of each snapshot."""
        ids = {name: self._keep(name, snapshot) for name, snapshot in self._taken.items()}
        return self.spec.with_snapshots(ids)

    def _take(self, field: str, name: str) -> StoredDataset:
        try:
            with self._store.database.read() as connection:
                last_line, rows = connection.execute(_extent(name)).first() or (None, 0)
                collection = get_collection(connection, name)
        except NotFound as error:
            raise _refusal(field, error.message) from error
        if collection.kind not in (kinds := dataset_kinds(self.spec)):
            needs = f"this {self.spec.kind} job needs {' or '.join(kinds)}"
            raise _refusal(field, f"{name} holds {collection.kind}, and {needs}. Use another collection.")
        if earlier := find_dataset(self._store, _identity(name, last_line, rows)):
            return open_dataset(self._store.storage, earlier.id)
        return _write(self._store, field, collection, last_line or 0, self._drafts / str(len(self._taken)))

    def _keep(self, name: str, snapshot: StoredDataset) -> str:
        if snapshot.folder.parent != self._drafts:
            return snapshot.folder.name
        key = _identity(name, snapshot.line(-1), len(snapshot))
        folder = self._store.layout.dataset(new_id("ds"))
        with self._store.storage.working_in(folder):
            snapshot.folder.rename(folder)
            return create_dataset(self._store, folder.name, name, snapshot.report, idempotency_key=key).id


@contextmanager
def taking_snapshots(store: Store, spec: JobSpec) -> Iterator[Snapshots]:
    """Those that are not kept leave nothing behind."""
    drafts = store.layout.dataset("ds_0").with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
    try:
        snapshots = Snapshots(store, spec, drafts)
        snapshots.take()
        yield snapshots
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _extent(collection: str) -> Select[int, int]:
    """The last line and the number of rows. In one statement, since PostgreSQL shows each its own moment."""
    line = feedback_rows.c.line
    last_line = select(line).filter_by(collection=collection).where(IS_KEPT).order_by(line.desc()).limit(1)
    query = select(last_line.scalar_subquery(), feedback_collections.c.row_count)
    return query.where(feedback_collections.c.name == collection)


def _identity(collection: str, last_line: int | None, rows: int) -> str:
    """Up to a given line, rows only ever leave, so their number says which they are.

    It is the dataset's idempotency key. No upload's can equal it, since a header holds no line break.
    """
    return f"feedback\n{collection}\n{last_line}\n{rows}"


def _write(store: Store, field: str, collection: Collection, last_line: int, folder: Path) -> StoredDataset:
    tally = Tally()

    def rows() -> Iterator[tuple[int, bytes]]:
        # The transaction ends with the last row, before the statistics and the flush could let it idle.
        with store.database.read() as connection:
            for stored in kept_rows(connection, collection.name, feedback_rows.c.line <= last_line):
                tally.add(stored.line, ROW_TYPES[collection.kind].model_validate_json(stored.content))
                yield stored.line, stored.content.encode()

    def report() -> DatasetReport:
        if not tally.rows:
            raise _refusal(field, f"{collection.name} has no rows, or all were taken back. Post some, or leave it out.")
        kind, origin = collection.kind, Origin(format="feedback")
        found = DatasetReport(kind=kind, shape=kind, origin=origin, records=tally.rows, rows=tally.rows)
        found.columns = {part: part for part in ("prompt", *PARTS[kind])}
        tally.fill(found)
        about = f"This is a snapshot of the feedback collection {collection.name}, and its lines are the collection's."
        found.notes = [about, *cautions(found, tally, [])]
        return found

    return write_dataset(folder, rows(), report)


def _refusal(field: str, message: str) -> SpecError:
    return SpecError(f"{field}.feedback: {message}", param=f"{field}.feedback")
