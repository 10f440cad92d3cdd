import pytest

from prefloop.data.good_replies import good_reply
from prefloop.rewards.rules import written_answers
from prefloop.spec.kinds import KINDS
from prefloop.spec.report import DatasetReport
from tests.support.datasets import chat, ingest, labelled, pair

REPLY = {"role": "assistant", "content": "A"}


@pytest.mark.parametrize(
    ("record", "reply"),
    [
        (pair(), "A"),
        (labelled(), "A"),
        (labelled(label=False), None),
        ({"messages": chat("Q", "A"), "answer": "Other"}, "A"),
        ({"messages": chat("Q", "144"), "completion": None}, "144"),
        ({"messages": chat("Q", " "), "answer": "Other"}, None),
        ({"prompt": "Q", "completion": "A"}, "A"),
        ({"prompt": chat("Q"), "completion": [REPLY]}, "A"),
        ({"prompt": "Q", "response": chat("Q", "A")}, "A"),
        ({"prompt": "\n\nHuman: Q\n\nAssistant:", "completion": " A"}, "A"),
        ({"instruction": "Add", "input": "2, 2", "output": "4", "text": "Add 2, 2: 4"}, "4"),
        ({"Question": "Q", "Answer": "Four"}, "Four"),
        ({"question": "Q", "answer": "4"}, None),
        ({"question": "Q", "output": 1}, None),
        ({"question": "Q", "answer": ["Four"]}, None),
        ({"question": "Q", "answer": {"value": "Four", "aliases": ["IV"]}}, None),
        ({"prompt": "Why?", "text": "User: Why? Bot: Because."}, None),
        ({"prompt": "Q"}, None),
    ],
)
def test_the_good_reply_of_a_row_and_whether_sft_can_use_it(tmp_path, record, reply):
    dataset = ingest(tmp_path, [record])
    assert good_reply(dataset[0]) == reply
    assert dataset.report.rows_with.good_replies == ("sft" in dataset.report.job_kinds) == (reply is not None)


def test_a_list_of_references_is_no_conversation(tmp_path):
    dataset = ingest(tmp_path, [{"question": "Q", "answer": ["Four", "IV"]}], columns="replies=")
    assert (dataset.kind, good_reply(dataset[0])) == ("prompts", None)


def test_a_log_that_ends_unanswered_still_has_turns_to_learn(tmp_path):
    dataset = ingest(tmp_path, [{"messages": chat("Hi", "Hello", "Q")}])
    assert good_reply(dataset[0]) is None
    assert "sft" in dataset.report.job_kinds


def test_a_column_that_is_mapped_without_a_label_is_the_good_reply_and_keeps_its_name(tmp_path):
    records = [{"ask": "Q", "gold": 4, "response": "Five"}, {"ask": "Q", "gold": ["4", "IV"], "response": "Five"}]
    dataset = ingest(tmp_path, records, columns="prompt=ask,completion=gold")
    assert (dataset.kind, dataset.report.rows, good_reply(dataset[0])) == ("prompts", 1, "4")
    assert written_answers(dataset[0], "gold") == ["4"]


def test_logs_that_end_differently_are_not_duplicates(tmp_path):
    logs = [{"messages": chat("Q", reply)} for reply in "ABA"]
    assert [good_reply(row) for row in ingest(tmp_path, logs, duplicates="drop")] == ["A", "B"]


def test_a_rating_that_sft_would_pass_over_is_pointed_out(tmp_path):
    (note,) = ingest(tmp_path, [{"prompt": "Q", "response": "A", "helpfulness": 0}]).report.notes
    assert "every reply in 'response'" in note and "'helpfulness'" in note


@pytest.mark.parametrize(
    "record", [pair(), labelled(), labelled(label=False), {"messages": chat("Q", "A")}, {"prompt": "Q"}]
)
def test_job_kinds_follow_the_table_of_kinds_also_for_a_report_without_counts(tmp_path, record):
    report = ingest(tmp_path, [record]).report
    assert set(report.job_kinds) | {"sft"} == {name for name, kind in KINDS.items() if report.kind in kind.reads}
    assert DatasetReport(**report.model_dump(exclude={"rows_with", "job_kinds"})).job_kinds == report.job_kinds
