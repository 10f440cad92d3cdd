import json

import yaml

from tests.support.tiny import LLAMA_8B, config_folder


def test_rows_are_added_listed_and_taken_back(api, prefloop):
    thumb = ("feedback", "add", "app", "--prompt", "Hi", "--completion", "[red]\x1b[2J", "--label", "down")
    (first,) = {prefloop(*thumb, "--idempotency-key", "k").out.strip() for _ in range(2)}
    prefloop("feedback", "add", "app", '{"prompt": "Bye", "completion": "See you."}', "--label", "up")
    assert "label: 'maybe' is neither" in prefloop(*thumb[:-1], "maybe").err
    assert "not JSON" in prefloop("feedback", "add", "app", "{").err
    assert prefloop("feedback", "list").out.splitlines()[1].split()[:5] == ["app", "labels", "2", "1", "1"]
    assert prefloop("feedback", "rows", "app").out.splitlines()[1].split()[:5] == [
        *(first, "1", "Hi", r"[red]\x1b[2J", "down")
    ]
    assert prefloop("feedback", "remove", "app", "2", "--yes").status == 0
    assert "no line 2" in prefloop("feedback", "remove", "app", "2", "--yes").err
    assert [row["id"] for row in json.loads(prefloop("feedback", "rows", "app", "--json").out)] == [first]
    assert prefloop("feedback", "delete", "app", "--yes").status == 0
    assert "No feedback" in prefloop("feedback", "list").err


def test_local_commands_take_a_spec_that_reads_feedback(api, prefloop, tmp_path):
    model, rewards = {"base": str(config_folder(tmp_path / "8b", LLAMA_8B))}, [{"rule": "match", "column": "answer"}]
    spec = tmp_path / "spec.yaml"
    document = {"kind": "grpo", "model": model, "data": {"train": {"feedback": "app"}}, "rewards": rewards}
    spec.write_text(yaml.safe_dump(document))
    assert "Feedback lies on the server" in " ".join(prefloop("estimate", spec).out.split())
    assert "data.train: There is no feedback collection 'app'" in prefloop("rewards", "test", spec).err
    api.http.post(
        "/v1/feedback/app", json={"prompt": "1 + 1?", "chosen": "2", "rejected": "3", "meta": {"answer": "2"}}
    )
    assert "line 1 of data.train" in prefloop("rewards", "test", spec, "--json").out


def test_keys_include_a_rating_key_that_changes_with_the_others(prefloop):
    first, again, rotated = (json.loads(prefloop("keys", "--json", *more).out) for more in ([], [], ["--rotate"]))
    assert first["rate_key"] == again["rate_key"] != rotated["rate_key"]
