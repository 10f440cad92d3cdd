"""Tools, tool calls and reasoning, through every way of scoring. Stock transformers gives the expected value."""

import json

import numpy as np
import pytest
from pytest import approx

from prefloop.cli.main import main
from prefloop.client import Client, verl
from prefloop.client.scoring import RewardClient
from prefloop.client.trl import RewardFunction
from prefloop.errors import InvalidInput
from prefloop_reward_server.app import create_app
from tests.reward_server.conftest import Server
from tests.reward_server.test_templates import Models
from tests.support.api import running_api
from tests.support.datasets import json_lines
from tests.support.reward_server import reward_server_settings, running_app

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks out.", "parameters": PARAMETERS}}]
CALLS = [{"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo", "days": 1}}}]
PROMPT = [{"role": "user", "content": "Rain in Oslo?"}]
PLAIN = {"role": "assistant", "content": "Yes."}
# What each template calls reasoning, and an option that it writes into a finished conversation.
DIALECTS = {"qwen3": ("reasoning_content", {}), "gptoss": ("thinking", {"reasoning_effort": "high"})}


def turns(reasoning_key):
    return [
        {"role": "assistant", "content": "", reasoning_key: "I should look.", "tool_calls": CALLS},
        {"role": "tool", "name": "weather", "content": "Wet."},
        PLAIN | {reasoning_key: "Wet means rain."},
    ]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return Models(tmp_path_factory.mktemp("tools"))


@pytest.fixture(scope="module")
def server(models):
    app = create_app(reward_server_settings(models.settings, reward_max_characters=20_000))
    with running_app(app) as url, Server(app, url) as server:
        yield server


@pytest.fixture(scope="module", params=DIALECTS)
def model(request, models):
    return models.publish(request.param)


@pytest.fixture
def stock(models, model):
    def score(messages, **more):
        text = models.render(messages, tools=TOOLS, **DIALECTS[model][1] | more)
        return approx(models.score(text), abs=1e-5)

    return score


@pytest.fixture
def extras(model):
    return {"tools": TOOLS, "chat_template_kwargs": DIALECTS[model][1]}


@pytest.mark.parametrize("length", [1, 3], ids=["a call", "a call, its result and an answer"])
def test_every_route_scores_what_stock_transformers_renders(server, models, model, stock, extras, length):
    own = turns(DIALECTS[model][0])[:length]
    expected = stock(PROMPT + own)
    assert expected != server.scores(model, [{"messages": PROMPT + own}])[0]
    for reply in (own, turns("reasoning_content")[:length], turns("reasoning")[:length]):
        inputs = [
            {"prompt": PROMPT, "response": reply},
            {"prompt": PROMPT + reply[:-1], "response": reply[-1]},
            {"messages": PROMPT + reply},
        ]
        answer = server.answer("/v1/score", model=model, inputs=[each | extras for each in inputs])
        assert answer["scores"] == [expected] * 3
        text = models.render(PROMPT + own, tools=TOOLS, **DIALECTS[model][1])
        assert answer["usage"]["tokens"] == 3 * len(models.tokenizer.encode(text, add_special_tokens=False))
        assert "unwritten" not in answer["usage"]

    ranked = server.answer("/v1/rank", model=model, prompt=PROMPT, responses=[own, "Yes."], **extras)["results"]
    assert {each["index"]: each["score"] for each in ranked} == {0: expected, 1: stock([*PROMPT, PLAIN])}
    as_vllm = {"chat_template_kwargs": DIALECTS[model][1] | {"tools": TOOLS, "add_generation_prompt": False}}
    for fields in (extras, as_vllm):
        answer = server.answer("/classify", model=model, messages=PROMPT + own, use_activation=False, **fields)
        assert answer["data"][0]["probs"] == [expected]


def test_the_clients_pass_it_all_on(server, models, model, stock, extras, monkeypatch):
    reply = turns(DIALECTS[model][0])
    expected, options = stock(PROMPT + reply), extras["chat_template_kwargs"]
    with Client(server.url, server.url) as client:
        assert client.score(model, [{"prompt": PROMPT, "response": reply}], **extras).scores == [expected]
        assert client.rank(model, PROMPT, [reply], **extras).results[0].score == expected
        assert client.reward_function(model, **extras)([PROMPT], [reply]) == [expected]

        # As TRL passes a dataset's columns, and a rollout that ended at a tool's result.
        columns = {"tools": [json.dumps(TOOLS)] * 2, "chat_template_kwargs": [options | {"other": None}] * 2}
        scores = client.reward_function(model)([PROMPT] * 2, [reply, reply[:2]], **columns)
        assert scores == [expected, stock(PROMPT + reply[:1])]

    monkeypatch.setenv("PREFLOOP_HOME", str(models.settings.home))
    monkeypatch.setenv("PREFLOOP_REWARD_URL", server.url)
    earlier = [*PROMPT, reply[0] | {"tool_calls": np.array(CALLS)}, reply[1]]
    info = {"prompt": np.array(earlier), "tools": np.array(TOOLS)}
    try:
        score = verl.compute_score("set", "Yes.", None, info, model=model, chat_template_kwargs=options)
    finally:
        verl._reward_function.cache_clear()
    assert score == stock([*PROMPT, *reply[:2], PLAIN])


@pytest.fixture
def score_file(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PREFLOOP_REWARD_URL", server.url)
    monkeypatch.setenv("PREFLOOP_HOME", str(tmp_path))

    def score_file(model, rows, *flags):
        (tmp_path / "rows.jsonl").write_text(json_lines(rows))
        with pytest.raises(SystemExit) as ended:
            main(["score", model, str(tmp_path / "rows.jsonl"), *flags])
        out, err = capsys.readouterr()
        assert ended.value.code == 0, err
        return [row.get("score", row.get("chosen_score")) for row in map(json.loads, out.splitlines())], err

    return score_file


def test_a_file_is_scored_with_its_tools(score_file, model, stock, extras):
    reply = turns(DIALECTS[model][0])
    expected, options = stock(PROMPT + reply), {"chat_template_kwargs": extras["chat_template_kwargs"]}
    rows = [
        {"messages": PROMPT + reply} | extras,
        {"prompt": PROMPT, "chosen": reply, "rejected": "No.", "tools": json.dumps(TOOLS)} | options,
        {"input": {"messages": PROMPT, "tools": TOOLS}, "preferred_output": reply, "non_preferred_output": [PLAIN]}
        | options,
    ]
    assert score_file(model, rows)[0] == [expected] * 3
    named = {"prompt": PROMPT, "response": reply, "kit": TOOLS} | options
    assert score_file(model, [named], "--columns", "tools=kit")[0] == [expected]


def test_the_apis_rank_route_passes_it_all_on(server, settings, models, model, stock, extras):
    reply = turns(DIALECTS[model][0])
    with running_api(settings, reward_url=server.url) as api:
        api.publish(model)
        answer = api.http.post(f"/v1/models/{model}/rank", json={"prompt": PROMPT, "responses": [reply]} | extras)
    assert answer.json()["results"][0]["score"] == stock(PROMPT + reply)


def test_neighbours_with_one_prompt_keep_their_own_tools(server, model):
    reordered = [{"function": dict(reversed(TOOLS[0]["function"].items())), "type": "function"}]
    inputs = [{"prompt": PROMPT, "response": "Yes.", "tools": tools} for tools in (TOOLS, reordered, None)]
    assert server.scores(model, inputs) == approx([server.scores(model, [each])[0] for each in inputs], abs=1e-5)


def test_what_the_template_leaves_out_is_counted(server, models, score_file):
    model, messages = models.publish("smollm2"), [*PROMPT, PLAIN]
    thought = [*PROMPT, PLAIN | {"reasoning_content": "Hm."}]
    inputs = [{"messages": messages}, {"messages": thought}, {"messages": messages, "tools": TOOLS}]
    assert server.answer("/v1/score", model=model, inputs=inputs)["usage"]["unwritten"] == 2
    assert server.answer("/classify", model=model, messages=thought)["usage"]["unwritten"] == 1
    _, remarks = score_file(model, [*inputs, {"messages": messages, "tools": ["search"]}])
    assert "2 texts hold tools or reasoning" in remarks and "will not see 'tools'" in remarks
    with RewardClient(server.url) as client, pytest.warns(UserWarning, match="leaves out"):
        RewardFunction(client, model)([PROMPT], [thought[1:]])


@pytest.mark.parametrize(
    "odd",
    [
        {"name": 7, "tool_call_id": 1.5},
        {"name": {"first": "Ann"}, "reasoning_content": ["Hm."], "thinking": True},
        {"tool_calls": "none", "weight": 1},
        {"tool_calls": ["weather"], "name": None},
    ],
)
def test_odd_values_that_release_1_ignored_are_ignored(server, model, odd):
    plain, messages = server.scores(model, [{"messages": [*PROMPT, PLAIN]}]), [PROMPT[0] | odd, PLAIN | odd]
    inputs = [{"messages": messages}, {"prompt": messages[:1], "response": "Yes."}]
    assert server.scores(model, inputs) == approx(plain * 2, abs=1e-5)
    ignored = {"tools": "auto", "chat_template_kwargs": {"bos_token": ""}, "use_activation": False}
    assert server.answer("/classify", model=model, messages=messages, **ignored)["data"][0]["probs"] == approx(plain)


LONG = "x" * 10_001


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"description": LONG}]},
        {"chat_template_kwargs": {"note": LONG}},
        {"prompt": [PROMPT[0] | {"name": LONG}]},
        {"prompt": [PROMPT[0] | {"tool_call_id": LONG}]},
        {"responses": [PLAIN | {"reasoning_content": LONG}] * 2},
        {"responses": [PLAIN | {"tool_calls": [{"function": {"arguments": LONG}}]}] * 2},
    ],
)
def test_the_limit_on_text_counts_every_field(server, fields):
    body = {"model": "first", "prompt": "Hi", "responses": ["A", "B"]} | fields
    assert server.refusal("/v1/rank", 413, **body)["param"] == "responses"


@pytest.mark.parametrize("response", [[], PROMPT, [*PROMPT, PLAIN], turns("thinking")[:2]])
def test_a_response_begins_and_ends_with_the_assistant(server, response):
    with RewardClient(server.url) as client:
        with pytest.raises(InvalidInput, match=r"^inputs\.0\.response: .*begin and end"):
            client.score("first", [{"prompt": "Hi", "response": response}])
        with pytest.raises(InvalidInput, match=r"^responses\.1: "):
            client.rank("first", "Hi", ["Yes.", response])


@pytest.mark.parametrize(
    "value",
    ['"\\ud800"', "NaN", "1e999", "9" * 400, "[" * 150 + "]" * 150, "[" * 900 + "]" * 900],
    ids=lambda text: text[:8],
)
def test_no_value_within_a_tool_or_a_call_is_a_server_error(server, model, value):
    tool = {"type": "function", "function": {"name": "f", "description": "?", "arguments": {"a": "?"}}}
    call = PLAIN | {"tool_calls": [tool]}
    for fields in ({"tools": [tool]}, {"response": call}, {"chat_template_kwargs": {"reasoning_effort": "?"}}):
        body = json.dumps({"model": model, "inputs": [{"prompt": "Hi", "response": "Yes."} | fields]})
        answer = server.post(
            "/v1/score", content=body.replace('"?"', value), headers={"Content-Type": "application/json"}
        )
        assert answer.status_code < 500, fields
