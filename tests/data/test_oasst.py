import csv
import io

import pytest

from tests.support.datasets import chat, ingest, pair, skipped_lines, stored_rows


def message(text, parent, role, rank=None, **fields):
    return {"message_id": text, "parent_id": parent, "text": text, "role": role, "rank": rank, "lang": "en"} | fields


MESSAGES = [
    message("Q", None, "prompter"),
    message("B", "Q", "assistant", 1),
    message("More", "B", "prompter"),
    message("Y", "More", "assistant", 1),
    message("X", "More", "assistant", 0),
    message("A", "Q", "assistant", 0),
    message("C", "Q", "assistant", 2),
]
PAIRS = [pair(chat("Q"), *replies) for replies in ("AB", "AC", "BC")] + [pair(chat("Q", "B", "More"), "X", "Y")]


def nest(node):
    return node | {"replies": [nest(child) for child in MESSAGES if child["parent_id"] == node["message_id"]]}


def as_csv(messages):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(messages[0]))
    writer.writeheader()
    writer.writerows(messages)
    return text.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (MESSAGES, "flat.jsonl"),
        ([{"message_tree_id": "t", "prompt": nest(MESSAGES[0])}], "trees.jsonl"),
        ([nest(MESSAGES[0])], "roots.jsonl"),
        (as_csv(MESSAGES), "flat.csv"),
    ],
    ids=["flat", "trees", "roots", "csv"],
)
def test_ranked_siblings_become_pairs_under_the_path_from_the_root(tmp_path, content, name):
    dataset = ingest(tmp_path, content, name)
    assert stored_rows(dataset) == PAIRS
    assert (dataset.report.shape, dataset.report.skipped) == ("oasst1", 0)


def test_a_reply_may_come_before_its_parent(tmp_path):
    assert sorted(stored_rows(ingest(tmp_path, MESSAGES[::-1])), key=str) == sorted(PAIRS, key=str)


def test_each_reply_that_is_in_no_pair_is_counted(tmp_path):
    faulty = [
        message("unranked", "Q", "assistant"),
        message("deleted", "Q", "assistant", 3, deleted=True),
        message("spam", "Q", "assistant", 4, review_result=False),
        message("orphan", "gone", "assistant", 0),
        message("loop", "loop", "assistant", 0),
        message("removed", None, "prompter", deleted=True),
        message("under removed", "removed", "assistant", 0),
        message("alone", None, "prompter"),
        message("only child", "alone", "assistant", 0),
        MESSAGES[1],
    ]
    dataset = ingest(tmp_path, MESSAGES + faulty)
    assert stored_rows(dataset) == PAIRS
    assert skipped_lines(dataset) == {
        "unranked": [8],
        "deleted": [9, 14],
        "failed_review": [10],
        "missing_parent": [11, 12],
        "single_reply": [16],
        "repeated_message": [17],
    }


def test_the_language_filter_keeps_whole_conversations(tmp_path):
    german = [message("F", None, "prompter", lang="de")]
    german += [message(text, "F", "assistant", rank, lang="de") for rank, text in enumerate(("Ja", "Nein"))]
    dataset = ingest(tmp_path, MESSAGES + german, languages="de")
    assert stored_rows(dataset) == [pair(chat("F"), "Ja", "Nein")]
    assert skipped_lines(dataset) == {"other_language": [2, 4, 5, 6, 7]}
