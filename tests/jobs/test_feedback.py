from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from prefloop.errors import Conflict, InvalidInput, NotFound, SpecError
from prefloop.jobs.feedback import removal
from prefloop.jobs.feedback.collections import add_row, add_rows
from prefloop.jobs.feedback.posts import read_post, store_posts
from prefloop.jobs.feedback.queries import kept_rows, list_collections, list_rows
from prefloop.jobs.feedback.removal import delete_collection, take_back
from prefloop.jobs.feedback.snapshots import taking_snapshots
from prefloop.jobs.feedback.tables import feedback_rows
from prefloop.jobs.registry.datasets import delete_dataset, list_datasets
from prefloop.spec.feedback import FeedbackPost
from prefloop.spec.kinds import parse_spec
from prefloop.spec.rows import LabelRow
from prefloop.storage.datasets import StoredDataset

PAIR = FeedbackPost(prompt="Hi", chosen="Hello!", rejected="No.")
SPEC = parse_spec({"kind": "kto", "model": {"base": "owner/base"}, "data": {"train": {"feedback": "app"}}})


def thumb(store, text, label=True, key=None, collection="app"):
    post = FeedbackPost(prompt="Hi", completion=text, label=label)
    with store.database.write_own_rows() as connection:
        return add_row(connection, collection, read_post(post), idempotency_key=key)


def pair(store):
    with store.database.write_own_rows() as connection:
        return add_row(connection, "app", read_post(PAIR))


def fill(store, count):
    with store.database.write() as connection:
        rows = [(LabelRow(prompt="Hi", completion=f"Reply {n}", label=True), None) for n in range(count)]
        return add_rows(connection, "app", rows)


def snapshot(store):
    with taking_snapshots(store, SPEC) as snapshots:
        return snapshots.keep().data.snapshots()["app"]


def lines(store, dataset_id):
    dataset = StoredDataset(store.layout.dataset(dataset_id))
    return {dataset.line(index): row.completion for index, row in enumerate(dataset)}


def test_first_rows_and_their_retries_that_race_are_each_stored_once(store):
    with ThreadPoolExecutor(8) as pool:
        posted = list(pool.map(lambda n: thumb(store, f"Reply {n // 4}", n < 8, key=f"key {n // 4}"), range(24)))
    rows = list_rows(store, "app").data
    assert [row.line for row in rows] == [1, 2, 3, 4, 5, 6]
    assert sorted(posted, key=lambda row: row.line) == [row for row in rows for _ in range(4)]
    (collection,) = list_collections(store).data
    assert (collection.rows, dict(collection.class_balance)) == (6, {"desirable": 2, "undesirable": 4})


def test_posts_that_share_a_transaction_each_get_their_own_outcome(store):
    good, other, empty = (FeedbackPost(prompt="Hi", completion=text, label=True) for text in ("A", "B", ""))
    posts = [(empty, None), (good, "k"), (PAIR, None), (good, "k"), (other, "k"), (other, None), (other, None)]
    outcomes = [getattr(each, "line", None) or each.code for each in store_posts(store, "app", posts)]
    assert outcomes == ["invalid_data", 1, "wrong_kind", 1, "idempotency_conflict", 2, 3]
    assert [row.completion for row in list_rows(store, "app").data] == ["A", "B", "B"]


def test_a_key_belongs_to_one_row_of_one_collection(store):
    first = thumb(store, "Yes", key="k")
    with pytest.raises(Conflict, match=first.id):
        thumb(store, "Yes", False, key="k")
    assert thumb(store, "Other", key="k", collection="elsewhere").id != first.id


def test_a_row_that_is_taken_back_leaves_no_text_and_a_retry_does_not_bring_it_back(store):
    private, other = thumb(store, "My address is", key="k"), thumb(store, "NUL \0 stays", False)
    thumb(store, "Elsewhere", collection="elsewhere")
    with pytest.raises(NotFound):
        take_back(store, "elsewhere", private.id)
    take_back(store, "app", private.id)
    assert thumb(store, "My address is", key="k") == private
    assert list_rows(store, "app").data == list_rows(store, "app", after=private.id).data == [other]
    assert other.completion == "NUL \0 stays"
    assert dict(list_collections(store).data[0].class_balance) == {"desirable": 0, "undesirable": 1}
    with store.database.read() as connection:
        assert "address" not in str(connection.execute(select(feedback_rows)).all())
    with pytest.raises(NotFound, match="taken back"):
        take_back(store, "app", private.id)


def test_a_collection_holds_one_kind_until_it_is_deleted_and_no_line_is_used_twice(store):
    count = removal._ROWS_AT_ONCE + 1
    fill(store, count)
    with pytest.raises(InvalidInput, match="app holds labels"):
        pair(store)
    delete_collection(store, "app")
    assert list_collections(store).data == []
    with pytest.raises(NotFound):
        list_rows(store, "app")
    assert pair(store).line == count + 1
    assert [(each.kind, each.rows) for each in list_collections(store).data] == [("pairs", 1)]


def test_the_same_rows_give_the_same_dataset_and_other_rows_another(store):
    first, _ = thumb(store, "A"), thumb(store, "B")
    before = snapshot(store)
    take_back(store, "app", thumb(store, "Undone").id)
    assert snapshot(store) == before
    take_back(store, "app", first.id)
    thumb(store, "C")
    after = snapshot(store)
    assert (lines(store, before), lines(store, after)) == ({1: "A", 2: "B"}, {2: "B", 4: "C"})
    delete_dataset(store, after)
    assert lines(store, snapshot(store)) == {2: "B", 4: "C"}


def test_submissions_that_race_share_a_snapshot(store):
    fill(store, 3)
    with taking_snapshots(store, SPEC) as one, taking_snapshots(store, SPEC) as other:
        assert one.keep() == other.keep()
    (dataset,) = list_datasets(store).data
    assert list(store.layout.dataset(dataset.id).parent.iterdir()) == [store.layout.dataset(dataset.id)]


def test_reading_sees_one_moment_and_holds_up_no_writer(store):
    posted = fill(store, 250)
    with store.database.read() as connection:
        rows = kept_rows(connection, "app")
        seen = [next(rows).id]
        take_back(store, "app", posted[-1].id)
        thumb(store, "Late")
        seen += [row.id for row in rows]
    assert seen == [row.id for row in posted]


def test_a_missing_or_empty_collection_is_a_fault_of_the_spec(store):
    with pytest.raises(SpecError, match=r"data\.train\.feedback: There is no feedback collection 'app'"):
        snapshot(store)
    take_back(store, "app", thumb(store, "A").id)
    with pytest.raises(SpecError, match="app has no rows, or all were taken back"):
        snapshot(store)
