import json

import pytest

from prefloop.errors import Conflict, NotFound
from prefloop.storage.datasets import RECORD_FILE, StoredDataset
from tests.support.datasets import chat, ingest, labelled, pair, stored_rows

PAIRS = [
    pair("Q", "two words", "one"),
    pair("Q", "same", "same"),
    pair(chat("Q"), "two words", "one"),
    pair("Q", "one", "two words"),
    pair("R", "left", "right"),
]


def test_the_report_finds_duplicate_identical_and_contradictory_pairs(tmp_path):
    report = ingest(tmp_path, PAIRS).report
    assert (report.records, report.rows, report.skipped, report.prompts) == (5, 4, 1, 2)
    assert (report.identical.lines, report.duplicates.lines, report.contradictory.lines) == ([2], [3], [4])
    assert report.longer_wins == (1 + 1 + 0 + 0.5) / 4


def test_dropped_duplicates_are_still_counted(tmp_path):
    report = ingest(tmp_path, PAIRS, duplicates="drop").report
    assert (report.rows, report.skipped, report.duplicates.lines, report.contradictory.lines) == (3, 2, [3], [4])


def test_the_report_gives_class_balance_and_contradictory_labels(tmp_path):
    report = ingest(tmp_path, [labelled(), labelled(completion="B"), labelled(label=False)]).report
    assert (report.class_balance.desirable, report.class_balance.undesirable) == (2, 1)
    assert (report.contradictory.lines, report.duplicates.count, report.longer_wins) == ([3], 0, None)


def test_every_skipped_row_is_counted_though_few_lines_are_listed(tmp_path):
    report = ingest(tmp_path, [pair()] + [pair(chosen="")] * 250).report
    assert (report.skipped, report.skipped_by_reason[0].lines) == (250, list(range(2, 102)))
    assert "250 row(s) could not be read" in report.notes[0]


def test_other_columns_are_kept_under_meta(tmp_path):
    dataset = ingest(tmp_path, [pair() | {"id": "007", "score": float("nan"), "meta": {"rater": [1]}}])
    assert stored_rows(dataset, meta=True) == [pair() | {"meta": {"rater": [1], "id": "007", "score": None}}]
    assert dataset.report.extra_columns == ["id", "score"]


def test_stored_rows_are_reached_by_position_with_their_lines(tmp_path):
    dataset = ingest(tmp_path, PAIRS)
    assert [dataset[index] for index in range(4)] == list(dataset)
    assert [dataset.line(index) for index in range(4)] == [1, 3, 4, 5]
    assert dataset[-1].prompt == "R"
    with pytest.raises(IndexError):
        dataset[4]


def test_the_digest_follows_the_rows_and_not_the_file(tmp_path):
    digest = ingest(tmp_path, [pair()]).digest
    assert ingest(tmp_path, "Prompt;Chosen;Rejected\nQ;A;B", "rows.csv").digest == digest
    assert ingest(tmp_path, [pair(chosen="C")]).digest != digest


def test_a_missing_or_newer_dataset_is_explained(tmp_path):
    with pytest.raises(NotFound, match="Upload it again"):
        StoredDataset(tmp_path / "ds_gone")
    record = ingest(tmp_path, [pair()]).folder / RECORD_FILE
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(Conflict, match="Upgrade"):
        StoredDataset(record.parent)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (pair() | {"context": "A long passage."}, "will not see 'context'"),
        (pair(json.dumps([{"role": "user", "content": "Q"}])), "'prompt' holds messages that are written out as text"),
        ({"prompt": "Q", "reply_a": "A", "reply_b": "B", "reply_c": "C", "winner": "a"}, "not 'reply_c'"),
    ],
)
def test_text_that_the_model_would_miss_or_misread_is_pointed_out(tmp_path, row, words):
    (note,) = ingest(tmp_path, [row]).report.notes
    assert words in note


def test_a_context_that_is_mapped_joins_the_prompt_without_a_note(tmp_path):
    dataset = ingest(tmp_path, [pair() | {"context": "A long passage."}], columns={"input": "context"})
    assert (dataset[0].prompt, dataset.report.notes) == ("Q\n\nA long passage.", [])
