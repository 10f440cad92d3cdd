"""What is found at submission, before anything runs."""

import json

import pytest

from prefloop.checks.rewards import judge_warning
from prefloop.client.specs import read_spec, with_reward_code
from prefloop.errors import PrefloopError, SpecError
from prefloop.spec.kinds import parse_spec
from tests.support.rewards import python, reply, scored

JOB = {"kind": "ppo", "model": {"base": "tiny"}, "data": {"train": "ds_0"}}


@pytest.mark.parametrize(
    ("reward", "field", "message"),
    [
        ({"python": "checks.py:score"}, "python", "cannot read your files"),
        (python("x = 1\ndef f(:\n"), "python.source", r"Line 2: .*`def f\(:`"),
        (python("return 1"), "python.source", "outside function"),
        (python("def ff(): pass"), "python.function", "Did you mean `ff`"),
        (python("def g():\n    def f(): pass\nprint(f)"), "python.function", "no `f`"),
        ({"trl": "accuracy"}, "trl", "Did you mean `accuracy_reward`"),
        ({"trl": "get_cosine_scaled_reward"}, "options", "needs `max_len`"),
        ({"trl": "get_repetition_penalty_reward", "options": {"ngram": 2}}, "options", "Did you mean `ngram_size`"),
        ({"trl": "think_format_reward", "column": "a"}, "column", "reads no column"),
        ({"rule": "json", "schema": {"type": "text"}}, "schema", r"at \$\.type"),
        ({"rule": "json", "schema": {"pattern": "("}}, "schema", "no valid JSON Schema"),
        ({"rule": "json", "schema": {"$schema": []}}, "schema", "must be text"),
        ({"rule": "json", "schema": {"items": {"$ref": "#/$defs/gone"}}}, "schema", "not in the schema"),
    ],
)
def test_a_mistake_is_named(reward, field, message):
    with pytest.raises(SpecError, match=message) as caught:
        parse_spec(JOB | {"rewards": [reward]})
    assert caught.value.param == f"rewards.0.{field}"


def test_a_reference_in_a_schema_is_not_fetched(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(SpecError, match="nothing is fetched"):
        parse_spec(JOB | {"rewards": [{"rule": "json", "schema": {"$ref": (tmp_path / "other.json").as_uri()}}]})


@pytest.mark.parametrize("source", ["from a import b as f", "from a import *", "if x:\n    f = 1\n1 / 0"])
def test_a_function_may_be_bound_in_any_way_and_nothing_is_run(source):
    spec = parse_spec(JOB | {"rewards": [python(source)]})
    assert parse_spec(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(("encoding", "start"), [("utf-8-sig", ""), ("latin-1", "# coding: latin-1\r\n")])
def test_the_client_reads_the_file_beside_the_spec_as_python_would(tmp_path, encoding, start):
    code = f"{start}def f(completions):\r\n    return [each == 'é' for each in completions]\r\n"
    (tmp_path / "checks.py").write_bytes(code.encode(encoding))
    reward = {"python": "checks.py:f", "weight": 2}
    (tmp_path / "job.json").write_text(json.dumps(JOB | {"rewards": [reward], "judge": reward}))
    document, _ = read_spec(tmp_path / "job.json")
    assert document["judge"] == document["rewards"][0]
    assert document["judge"]["weight"] == 2
    assert scored(document["judge"], [reply("é"), reply("e")]).scores == [1, 0]


@pytest.mark.parametrize(
    ("written", "message"),
    [("checks.py", "like `checks.py:score`"), ("gone.py:f", "gone.py cannot be read"), ("checks.py:f", "as UTF-8")],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, written, message):
    (tmp_path / "checks.py").write_text("def f(): pass", encoding="utf-16")
    with pytest.raises(PrefloopError, match=rf"judge\.python: .*{message}"):
        with_reward_code({"judge": {"python": written}}, tmp_path)


def test_a_judge_is_the_reward_only_where_its_source_is_the_same():
    sources = [
        {"rule": "match", "column": "a"},
        {"rule": "math", "column": "a"},
        {"rule": "json"},
        {"rule": "json", "schema": {"type": "object"}},
        python("f = 1"),
        python("f = 2"),
        python("f = 2", options={"a": 1}),
        {"trl": "think_format_reward"},
        {"trl": "get_repetition_penalty_reward"},
        {"llm": "grader", "rubric": "Polite?"},
        {"llm": "grader", "rubric": "True?"},
        {"llm": "other", "rubric": "True?"},
        {"model": "grader"},
    ]
    for reward in sources:
        specs = [parse_spec(JOB | {"rewards": [reward], "judge": judge}) for judge in sources]
        assert [judge for judge, spec in zip(sources, specs, strict=True) if judge_warning(spec, {})] == [reward]
