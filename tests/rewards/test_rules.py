import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prefloop.checks.rewards import no_answer
from prefloop.errors import SpecError
from prefloop.rewards.base import Reply
from prefloop.rewards.rules import written_answers
from tests.support.datasets import ingest
from tests.support.rewards import reply, scored

PERSON = {
    "type": "object",
    "required": ["age"],
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "$defs": {"age": {"type": "number"}},
}


def scores(spec, texts, **columns):
    return scored(spec, [reply(text, **columns) for text in texts]).scores


def test_json_is_the_whole_reply_with_or_without_one_fence():
    good = ["{}", " [1]\n", '```json\n{"a": "```"}\n```', "```\n3\n```"]
    bad = ["", "{'a': 1}", "Here: {}", "{} {}", "[NaN]", "-Infinity", "1e999", "```json\n{}", "[" * 10**5 + "]" * 10**5]
    assert scores({"rule": "json"}, good + bad) == [1] * len(good) + [0] * len(bad)


def test_json_meets_its_schema():
    assert scores({"rule": "json", "schema": PERSON}, ['{"age": 3}', '{"age": "3"}', "{}", "[]"]) == [1, 0, 0, 0]


def test_a_slow_pattern_in_a_schema_costs_only_that_reply(monkeypatch):
    monkeypatch.setattr("prefloop.rewards.graders.rule._REPLY_SECONDS", 0.5)
    result = scored({"rule": "json", "schema": {"pattern": "^(a+)+$"}}, [reply(f'"{"a" * 99}!"'), reply('"aa"')])
    assert (result.scores, result.counts) == ([0, 1], {"given_up": 1})


def test_gsm8ks_rows_work_as_they_are(tmp_path):
    row = ingest(tmp_path, [{"question": "How many?", "answer": "48/2 = <<48/2=24>>24\n#### 72"}])[0]
    texts = ["So:\n#### 72", "72", "#### 24", "#### 72\n#### 24", "It is 72"]
    spec = {"rule": "match", "column": "answer", "extract": "#### (.*)"}
    assert scored(spec, [Reply(row, text) for text in texts]).scores == [1, 1, 0, 0, 0]


def test_verls_prompt_files_work_as_they_are(tmp_path):
    record = {
        "data_source": "openai/gsm8k",
        "prompt": [{"role": "user", "content": "How many?"}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": "72"},
        "extra_info": {"split": "train", "index": 0, "answer": "24\n#### 72", "question": "How many?"},
    }
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "made")
    row = ingest(tmp_path, (tmp_path / "made").read_bytes(), "train.parquet")[0]
    spec = {"rule": "match", "column": "reward_model.ground_truth"}
    assert scored(spec, [Reply(row, "72"), Reply(row, "24")]).scores == [1, 0]
    assert "Did you mean `reward_model.ground_truth`?" in no_answer("judge", "reward_model.truth", row, "row 1").message


def test_extract_minds_case_and_takes_the_group_that_matched():
    spec = {"rule": "match", "column": "gold", "extract": r"Answer: (\w+)|\[(\w+)\]"}
    assert scores(spec, ["Answer: YES.", "so [yes]", "answer: yes"], gold="Answer: yes") == [1, 1, 0]


def test_an_answer_that_extracts_to_nothing_matches_nothing():
    spec = {"rule": "match", "column": "gold", "extract": "#(.*)", "match": "contains"}
    assert scores(spec, ["", "a"], gold="a #") == [0, 0]


def test_a_slow_extract_is_named(monkeypatch):
    monkeypatch.setattr("prefloop.rewards.rules._REGEX_SECONDS", 0.05)
    with pytest.raises(SpecError, match="Write `extract` without"):
        scores({"rule": "match", "column": "gold", "extract": "(a|aa)+$"}, ["a" * 80 + "!"], gold="a")


@pytest.mark.parametrize(
    ("column", "answers"), [("a.b", ["flat"]), ("a.c.1", ["y"]), ("a.c", ["x", "y"]), ("a.b.c", []), ("z.b", [])]
)
def test_a_dotted_column(column, answers):
    assert written_answers(reply("", **{"a.b": "flat", "a": {"b": "deep", "c": ["x", "y"]}}).row, column) == answers
