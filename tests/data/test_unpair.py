import pytest

from prefloop.data.unpair import unpair
from prefloop.errors import DataError
from tests.support.datasets import chat, ingest, labelled, pair, stored_rows


def test_no_completion_gets_both_labels_for_one_prompt(tmp_path):
    pairs = ingest(tmp_path, [pair("Q", "A", "B"), pair("R", "B", "A"), pair(chat("Q"), "B", "C"), pair("Q", "A", "C")])
    labels = unpair(pairs, tmp_path / "labels")
    assert stored_rows(labels) == [
        labelled("Q", "A", True),
        labelled("R", "B", True),
        labelled("R", "A", False),
        labelled(chat("Q"), "C", False),
    ]
    assert [labels.line(index) for index in range(4)] == [1, 2, 2, 3]
    counts = {"pairs": 4, "repeats_merged": 3, "mixed_labelled": 0, "mixed_dropped": 1}
    assert labels.report.unpairing.model_dump() == counts
    assert "4 pairs became 4 labelled rows" in labels.report.notes[0]


def test_a_ranked_list_is_split_into_its_better_and_worse_half(tmp_path):
    labels = unpair(ingest(tmp_path, [{"prompt": "Q", "replies": list("ABCD")}]), tmp_path / "labels")
    assert {row.completion: row.label for row in labels} == {"A": True, "B": True, "C": False, "D": False}
    assert labels.report.unpairing.mixed_labelled == 2


def test_pairs_that_cancel_out_are_refused(tmp_path):
    with pytest.raises(DataError, match="as often as it loses"):
        unpair(ingest(tmp_path, [pair("Q", "A", "B"), pair("Q", "B", "A")]), tmp_path / "labels")
    assert not (tmp_path / "labels").exists()
