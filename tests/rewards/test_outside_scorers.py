"""What an outside scorer is sent, and the keys of outside servers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import SecretStr

from prefloop.errors import InvalidInput, PrefloopError
from prefloop.logs import redact, register_secrets
from prefloop.rewards.base import Reply
from prefloop.rewards.sources import build_reward
from prefloop.settings import Settings
from prefloop.spec.kinds import parse_spec
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import PairRow, PromptRow
from prefloop_worker.supervisor.hardware import find_devices
from prefloop_worker.supervisor.process import child_environment, trainer_environment
from tests.support.scripted_server import ScriptedServer, connected, scored

VARIABLE = "PREFLOOP_OUTSIDE_REWARD_KEYS"
RIGHT, WRONG = (Reply(PromptRow(prompt="2 + 2?", meta={"answer": "4", "tags": [1, None]}), text) for text in "45")
RELEASE_1 = """
import json, sys
sys.path.insert(0, sys.argv[1])
from prefloop.errors import InvalidInput
from prefloop.spec import base, scoring
assert ".zip" in scoring.__file__
for line in sys.stdin:
    try:
        base.validate(scoring.ScoreRequest, json.loads(line))
        print(flush=True)
    except InvalidInput as error:
        print(error.message, flush=True)
"""


def by_answer(body):
    inputs = body["inputs"]
    return {"scores": [each.get("response") == each.get("meta", {}).get("answer") for each in inputs]}


def ones(body):
    return {"scores": [1] * len(body["inputs"])}


@pytest.fixture
def server(settings):
    with ScriptedServer() as server:
        server.answer, settings.allowed_reward_urls = by_answer, [server.url]
        yield server


@pytest.fixture
def scorer(settings, server):
    return lambda **fields: connected(build_reward("rewards.0", RewardSpec(url=server.url, **fields), settings))


def test_each_input_has_its_own_rows_columns_and_a_bare_row_has_none(server, scorer):
    pair = Reply(PairRow(prompt="3 + 3?", chosen="6", rejected="7", meta={"answer": "6"}), "6")
    assert scored(scorer(), RIGHT, WRONG, "4", pair).scores == [1, 0, 0, 1]
    first, _, bare, last = server.requests[-1].body["inputs"]
    assert first == {"prompt": "2 + 2?", "response": "4", "meta": {"answer": "4", "tags": [1, None]}}
    assert bare == {"prompt": "Hi", "response": "4"}
    assert last["meta"] == {"chosen": "6", "rejected": "7", "answer": "6"}
    scored(scorer(input="response"), RIGHT)
    assert server.requests[-1].body["inputs"] == [{"text": "4", "meta": RIGHT.row.meta}]


def test_a_scorer_that_validates_as_release_1_did_keeps_working(server, scorer, caplog):
    command = [sys.executable, "-P", "-c", RELEASE_1, Path(__file__).parents[1] / "releases/1/client.zip"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as release:

        def answer(body):
            print(json.dumps(body), file=release.stdin, flush=True)
            line = release.stdout.readline()
            return ones(body) if line == "\n" else (422, {"error": {"code": "invalid_input", "message": line}})

        server.answer = answer
        reward = scorer()
        assert scored(reward, RIGHT, WRONG).scores == [1, 1]
        server.requests.clear()
        assert scored(reward, RIGHT).scores == [1]
    assert len(server.requests) == 1 and caplog.text.count("refuses `meta`") == 1


@pytest.mark.parametrize("refusal", [(400, "Bad request"), (500, "Internal Server Error"), None])
def test_so_does_one_that_refuses_it_without_saying_why(server, scorer, refusal):
    server.answer = lambda body: refusal if "meta" in body["inputs"][0] else ones(body)
    assert scored(scorer(wait_seconds=20), RIGHT).scores == [1]


@pytest.mark.parametrize("faults", [[(500, "")], [(500, ""), (500, "")], [(429, "", {"Retry-After": "0.3"})]])
def test_a_passing_fault_does_not_cost_a_scorer_its_columns(server, scorer, faults):
    reward = scorer()
    server.first(*faults)
    assert scored(reward, RIGHT, WRONG).scores == [1, 0]


def test_a_scorer_that_refuses_one_rows_columns_fails_the_call(server, scorer):
    server.answer = lambda body: (422, "No such tag.") if body["inputs"][0].get("meta") else ones(body)
    with pytest.raises(InvalidInput, match="No such tag"):
        scored(scorer(), RIGHT)


def test_a_scorer_that_cannot_do_without_columns_is_told_of_the_check(server, scorer):
    server.first((422, "meta is required"))
    with pytest.raises(InvalidInput, match=r"meta is required.*check at the start"):
        scorer()


def test_a_scorer_gets_its_own_key(settings, server, scorer):
    settings.outside_reward_keys = SecretStr(f"{server.url}=the-scorers-key")
    reward = scorer()
    assert server.requests[0].headers["Authorization"] == "Bearer the-scorers-key"
    server.first((401, "the-scorers-key has expired"))
    with pytest.raises(PrefloopError, match=rf"\[redacted\] has expired.*{VARIABLE}"):
        scored(reward, RIGHT)


@pytest.mark.parametrize(
    "text", ["a-secret-alone", "https://a.example=", "https://a.example=k,secret", "http://a=secret é"]
)
def test_a_malformed_setting_is_refused_without_showing_it(monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)
    with pytest.raises(InvalidInput, match=VARIABLE) as raised:
        Settings()
    assert "secret" not in str(raised.value)


def test_a_trainer_gets_only_its_jobs_keys_and_each_is_redacted(monkeypatch):
    monkeypatch.setenv(VARIABLE, "https://a.example/v1/=first-outside-key, https://b.example=second-outside-key==,")
    settings, judge = Settings(), {"llm": "big", "url": "https://a.example/v1", "rubric": "Polite?"}
    spec = parse_spec({"kind": "ppo", "model": {"base": "lm"}, "data": {"train": "ds_1"}, "rewards": [judge]})
    environment = trainer_environment(settings, spec, find_devices(["cpu"]))
    assert "second-outside" not in str(environment) and "-outside-key" not in str(child_environment(settings))
    register_secrets(settings)
    assert redact("first-outside-key and second-outside-key==") == "[redacted] and [redacted]"
    monkeypatch.setenv(VARIABLE, environment[VARIABLE])
    assert Settings().keys_by_url() == {"https://a.example/v1": "first-outside-key"}
