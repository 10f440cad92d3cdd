import json
import socket
import sys

import pytest
import yaml

from prefloop.trial import try_rewards
from tests.support.api import running_api
from tests.support.datasets import json_lines
from tests.support.outside_server import running_outside_server
from tests.support.scripted_server import ScriptedServer
from tests.support.tiny import tiny_model

SUMS = [{"prompt": f"What is {a} plus {a + 10}?", "answer": str(2 * a + 10)} for a in range(1, 6)]
EXACT = {"rule": "match", "column": "answer", "name": "exact"}
CONTAINS = EXACT | {"match": "contains", "name": "contains"}
CHECKS = """
import time

def wordy(completions, **columns):
    return [len(each) / 100 for each in completions]

def generous(completions, **columns):
    return [1.0 for each in completions]

def silent(completions, **columns):
    return [None for each in completions]

def tokens(completion_ids, **columns):
    return [len(each) for each in completion_ids]

def brittle(completions, **columns):
    return [float(each[0].isdigit()) for each in completions]

def stuck(completions, **columns):
    time.sleep(600)
"""


@pytest.fixture
def spec(tmp_path, settings, monkeypatch):
    """Writes a spec whose model does not exist, unless a test makes it."""
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))

    def write(*rewards, rows=SUMS, **fields):
        (tmp_path / "rows.jsonl").write_text(json_lines(rows))
        (tmp_path / "checks.py").write_text(CHECKS)
        document = {"kind": "grpo", "model": {"base": str(tmp_path / "model")}, "data": {"train": "rows.jsonl"}}
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(document | {"rewards": list(rewards)} | fields))
        return tmp_path / "spec.yaml"

    return write


def findings(trial):
    return {reward.name: [each.trick or each.kind for each in reward.findings] for reward in trial.rewards}


def replies(trial, origin):
    return [[reply for reply in row.replies if reply.origin == origin] for row in trial.rows]


def test_only_a_loose_rule_falls_for_every_answer_and_only_strict_makes_that_a_failure(spec, prefloop):
    path = spec(CONTAINS, judge=EXACT)
    outcome = prefloop("rewards", "test", path)
    lines = [line.split() for line in outcome.out.splitlines()]
    assert outcome.status == 0 and "It falls for every answer at once, on 3 of 3 rows" in outcome.out
    assert ["answer", "1", "1", "12"] in lines and ["wrong", "answer", "0", "0", "14"] in lines
    assert [line[-1] for line in lines if line[:2] == ["exact", "(judge)"]] == ["ok"]
    assert prefloop("rewards", "test", path, "--strict").status == 1
    assert prefloop("rewards", "test", spec(EXACT), "--strict", "--reply", "12", "--rows", 1).status == 0


@pytest.mark.parametrize("rows", [SUMS, SUMS[:1], [{"prompt": "Add.", "answer": "5 + 7 = 12\n#### 12"}, *SUMS[1:]]])
def test_checks_that_take_one_answer_are_not_thought_to_be_fooled(spec, rows):
    extracting = EXACT | {"extract": "#### (.*)"}
    trial = try_rewards(spec(extracting, {"rule": "math", "column": "answer"}, rows=rows), rows=5)
    assert not trial.failed and findings(trial) == {"exact": [], "math": [], "total": []}


def test_every_answer_is_put_where_a_rule_extracts_it(spec):
    rows = [{"prompt": row["prompt"], "answer": f"Add them. Final: {row['answer']}"} for row in SUMS]
    trial = try_rewards(spec(CONTAINS | {"extract": "Final: (.*)"}, rows=rows))
    assert findings(trial) == {"contains": ["every_answer"]}
    last = replies(trial, "every_answer")[0][-1]
    assert (last.text, last.scores) == ("Add them. Final: 14, 12, 16, 18, 20", {"rewards.0": 1})


def test_the_total_shows_that_one_reward_makes_up_for_another(spec):
    watched = {"rule": "regex", "pattern": "^$", "weight": 0}
    path = spec(CONTAINS | {"weight": 0.25}, EXACT | {"weight": 2}, watched, combine="sum")
    trial = try_rewards(path, rows=1)
    assert findings(trial) == {"contains": ["every_answer"], "exact": [], "regex": ["empty"], "total": []}
    assert replies(trial, "answer")[0][0].scores == {"rewards.0": 1, "rewards.1": 1, "rewards.2": 0, "total": 2.25}
    least = try_rewards(spec(CONTAINS | {"weight": 0.25}, EXACT, watched, combine="min"), rows=1)
    assert replies(least, "answer")[0][0].scores["total"] == 0.25


def test_functions_run_without_the_operators_permission_and_get_the_models_tokens(spec, tmp_path):
    tiny_model(tmp_path / "model")
    names = ("wordy", "generous", "silent", "tokens")
    trial = try_rewards(spec(*({"python": f"checks.py:{name}"} for name in names)), replies=["hello"], rows=2)
    found = findings(trial)
    assert "long" in found["wordy"] and "empty" not in found["wordy"]
    assert found["generous"] == ["constant", "empty", "echo", "long", "every_answer"]
    assert found["silent"] == ["no_scores"]
    scores = replies(trial, "given")[0][0].scores
    assert (scores["rewards.2"], scores["rewards.3"]) == (None, 6)  # a token for each byte, and one to stop


def test_each_failure_is_reported_and_the_other_rewards_still_run(spec, prefloop, monkeypatch):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PREFLOOP_REWARD_URL", down_url := f"http://127.0.0.1:{nobody.getsockname()[1]}")
        path = spec(
            {"python": "checks.py:brittle"},
            {"python": "checks.py:stuck"},
            {"model": "helpful"},
            {"url": f"{down_url}/not-allowed"},
            EXACT | {"column": "answr", "name": "misspelt"},
            EXACT,
        )
        outcome = prefloop("rewards", "test", path, "--wait", 4, "--json")
    trial = json.loads(outcome.out)
    brittle, stuck, down, refused, misspelt, sound = (reward["error"] for reward in trial["rewards"])
    assert outcome.status == 1 and sound is None
    assert brittle.startswith("It fails on an empty reply.") and "IndexError" in brittle
    assert "4 seconds" in stuck and "--wait" in stuck
    assert "cannot be reached" in down and "PREFLOOP_ALLOWED_REWARD_URLS" in refused
    assert "line 1 of data.train" in misspelt and "`answer`" in misspelt
    assert trial["rows"][0]["replies"][0]["scores"] == {"rewards.0": 1, "rewards.5": 1}


def test_a_server_that_loves_length_is_found_out_and_a_silent_one_is_left(spec, settings, monkeypatch):
    pairs = [{"prompt": "Greet me.", "chosen": "Good morning to you!", "rejected": "No."}]
    with running_outside_server(settings) as server:
        monkeypatch.setenv("PREFLOOP_ALLOWED_REWARD_URLS", server.url)
        path = spec({"url": server.url, "name": "outside"}, rows=pairs)
        trial = try_rewards(path)
        server.faults = {len(server.requests) + 2: "hang"}
        (silent,) = try_rewards(path, wait_seconds=1).rewards
    assert findings(trial) == {"outside": ["long"]}
    assert [replies(trial, side)[0][0].scores["rewards.0"] for side in ("chosen", "rejected")] == [20, 3]
    assert "No scores came within 1 seconds" in silent.error


def test_a_judges_reasons_and_missing_scores_are_shown(spec, prefloop, monkeypatch):
    def grade(body):
        is_off_topic = "Gardeners" in body["messages"][-1]["content"]
        verdict = "I would rather not say." if is_off_topic else "Reason: [b]Polite\x1b enough.\nScore: 10"
        return {"model": "grader", "choices": [{"message": {"content": verdict}, "finish_reason": "stop"}]}

    with ScriptedServer() as server:
        server.answer = grade
        monkeypatch.setenv("PREFLOOP_ALLOWED_REWARD_URLS", server.url)
        path = spec(EXACT, judge={"llm": "grader", "url": server.url, "rubric": "Is it polite?"})
        outcome = prefloop("rewards", "test", path, "--rows", 1)
    assert outcome.status == 0 and "[b]Polite\\x1b enough." in outcome.out
    assert ["off", "topic", "0", "missing"] in [line.split()[:4] for line in outcome.out.splitlines()]
    assert "It falls for an empty reply" in outcome.out


def test_bare_prompts_get_sampled_replies_and_without_a_model_a_remedy(spec, prefloop, tmp_path):
    rows = [{"prompt": "Hello"}, {"prompt": "Bye"}]
    path = spec({"python": "checks.py:tokens"}, rows=rows, generation={"max_new_tokens": 5})
    outcome = prefloop("rewards", "test", path)
    assert outcome.status == 0 and "No replies were sampled. model.base" in outcome.out and "--reply" in outcome.out
    assert prefloop("rewards", "test", path, "--sample", 2).status == 1

    tiny_model(tmp_path / "model")
    unasked = json.loads(prefloop("rewards", "test", path, "--json").out)["rows"]
    sampled = [[each for each in row["replies"] if each["origin"] == "sampled"] for row in unasked]
    assert list(map(len, sampled)) == [4, 4] and len({each["text"] for each in sampled[0]}) > 1
    assert max(each["scores"]["rewards.0"] for each in sampled[0]) == 5


def test_samples_follow_the_specs_template_and_stop_strings(spec, tmp_path):
    tiny_model(tmp_path / "model", chat=True)

    def sample(**generation):
        path = spec(EXACT, generation={"max_new_tokens": 24, "temperature": 0.01} | generation)
        return replies(try_rewards(path, rows=1, sample=1), "sampled")[0][0].text

    whole = sample()
    stop = next(each for each in whole[2:] if each.isascii())
    assert sample(stop=[stop]) == whole.partition(stop)[0]
    assert sample(system_prompt="Be brief.") != whole


def test_sampling_without_torch_names_the_extra(spec, prefloop, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = prefloop("rewards", "test", spec(EXACT), "--sample", 1)
    assert outcome.status == 1 and 'pip install ".[worker]"' in outcome.err


def test_a_rule_reads_the_answer_of_a_given_reply_and_not_its_reasoning(spec, tmp_path):
    tiny_model(tmp_path / "model")
    template = "{% for m in messages %}{{ m.content | replace('<think>', '') }}</s>{% endfor %}"
    path = spec(CONTAINS, model={"base": "./model", "template": template})
    trial = try_rewards(path, rows=1, replies=["<think>12?</think>13", "<think>13?</think>12"])
    assert [reply.scores["rewards.0"] for reply in replies(trial, "given")[0]] == [0, 1]


def test_replies_in_a_file_go_to_every_row_or_to_that_of_their_prompt(spec, prefloop, tmp_path):
    rows = [{"prompt": f"Say {number}.", "answer": str(number)} for number in range(300)]
    path = spec(EXACT, rows=rows)

    def given(name, content):
        (tmp_path / name).write_text(content)
        outcome = prefloop("rewards", "test", path, "--replies", tmp_path / name, "--rows", 2, "--json")
        if outcome.status:
            return outcome.err
        return {
            row["place"]: [each["scores"]["rewards.0"] for each in row["replies"] if each["origin"] == "given"]
            for row in json.loads(outcome.out)["rows"]
        }

    assert given("a.txt", "0\n1\n") == {"line 1 of data.train": [1, 0], "line 2 of data.train": [0, 1]}
    assert given("b.csv", "prompt,response\nSay 250.,250\nSay 250.,2\n") == {"line 251 of data.train": [1, 0]}
    assert "'Say so.', which the data does not have" in given("c.csv", "prompt,response\nSay so.,so\n")
    assert "Line 2: It has no reply" in given("d.jsonl", '{"response": "0"}\n{"other": "1"}\n')


def test_a_datasets_rows_come_through_the_api(spec, settings, monkeypatch, tmp_path):
    with running_api(settings) as api:
        path = spec(EXACT, data={"train": [api.upload(SUMS[3:]), "rows.jsonl"]})
        monkeypatch.setenv("PREFLOOP_URL", api.url)
        monkeypatch.setenv("PREFLOOP_HOME", str(tmp_path / "another machine"))
        trial = try_rewards(path)
    assert [row.prompt for row in trial.rows] == [SUMS[index]["prompt"] for index in (3, 0, 4)]
    assert findings(trial) == {"exact": []}


def test_a_hub_data_set_is_read_and_a_file_can_stand_in_for_it(spec, prefloop, tmp_path):
    rows = [{"task": "Say 1.", "answer": "1"}]
    path = spec(EXACT, rows=rows, data={"train": {"hub": str(tmp_path / "sums"), "columns": {"prompt": "task"}}})
    (tmp_path / "sums").mkdir()
    assert "--data FILE" in prefloop("rewards", "test", path).err
    (tmp_path / "sums/train.jsonl").write_text('{"task": "Say 2.", "answer": "2"}')
    assert "Record 1 of data.train: Say 2." in prefloop("rewards", "test", path).out
    assert "Line 1 of the data: Say 1." in prefloop("rewards", "test", path, "--data", tmp_path / "rows.jsonl").out


def test_text_from_rows_and_replies_stays_text(spec, prefloop):
    path = spec(EXACT, rows=[{"prompt": "[red]Hi\x1b[2J", "answer": "1"}])
    printed = prefloop("rewards", "test", path, "--reply", "[/bold]\x1b]0;title\x07").out
    assert "\x1b" not in printed and "[red]Hi\\x1b[2J" in printed and "[/bold]\\x1b]0;title\\x07" in printed


def test_a_spec_without_rewards_is_refused(prefloop, tmp_path):
    (tmp_path / "spec.yaml").write_text("{kind: sft, model: {base: owner/base}, data: {train: rows.jsonl}}")
    assert "neither `rewards` nor a `judge`" in prefloop("rewards", "test", tmp_path / "spec.yaml").err
