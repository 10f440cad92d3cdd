"""The chat route, through OpenAI's own client, with stock transformers as the oracle."""

import json

import openai
import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pytest import approx
from transformers import AutoModelForCausalLM, AutoTokenizer

from prefloop.client import Client
from prefloop.errors import InvalidInput, PrefloopError
from prefloop.modeling.export import export_model
from prefloop.storage.sources import resolve_model
from tests.support.conversations import TOOLS, assistant, user
from tests.support.dictation import dictating

HI = [user("Hi")]
TALK = [user("Hi"), assistant("Hello"), user("Tell me more, and take your time over it. " * 2)]


@pytest.fixture(scope="module")
def client(chat_server):
    with chat_server.openai() as client:
        yield client


@pytest.fixture
def chat(client):
    return lambda model="bot", messages=HI, **options: client.chat.completions.create(
        model=model, messages=messages, **({"max_tokens": 16} | options)
    )


def texts(completion):
    return [choice.message.content for choice in completion.choices]


@pytest.mark.parametrize(
    ("name", "messages", "seen", "options"),
    [
        ("bot@1", TALK, TALK, {}),
        ("bot@2", TALK, TALK, {}),
        ("full", HI, [{"role": "system", "content": "Be brief."}, *HI], {}),
        ("thinker", HI, HI, {"enable_thinking": False}),
        ("plain", [user("Once upon")], "Once upon", {}),
    ],
)
def test_a_greedy_reply_is_stock_transformers_from_the_export(chat, policies, tmp_path, name, messages, seen, options):
    export_model(resolve_model(name, policies), policies, tmp_path / "export")
    model, tokenizer = (auto.from_pretrained(tmp_path / "export") for auto in (AutoModelForCausalLM, AutoTokenizer))
    if isinstance(seen, str):
        inputs = tokenizer(seen, return_tensors="pt")
    else:
        inputs = tokenizer.apply_chat_template(seen, add_generation_prompt=True, return_tensors="pt", **options)
    read = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=24)[0, read:].tolist()

    answer = chat(name, messages, temperature=0, max_tokens=24)

    assert texts(answer) == [tokenizer.decode(ids, clean_up_tokenization_spaces=False)]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (
        read,
        24,
        read + 24,
    )
    assert answer.choices[0].finish_reason == "length"
    ChatCompletion.model_validate(answer.to_dict())  # the client itself checks nothing


def test_a_seed_repeats_its_replies_and_a_stream_joins_to_them(chat):
    whole = chat(n=3, seed=-7, max_tokens=40)
    assert whole.model == "bot@2" and len(set(texts(whole))) == 3
    assert texts(chat(seed=-7, max_tokens=40)) == texts(whole)[:1]
    assert len({*texts(chat()), *texts(chat()), *texts(chat(seed=8))}) == 3

    *chunks, last = chat(n=3, seed=-7, max_tokens=40, stream=True, stream_options={"include_usage": True})

    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", choice.finish_reason)
    assert len({ChatCompletionChunk.model_validate(chunk.to_dict()).id for chunk in chunks}) == 1


def test_the_same_conversation_may_be_spelt_in_any_of_the_protocols_ways(chat):
    expected = texts(chat("full", [{"role": "system", "content": "S"}, user("a\nb")], temperature=0))
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "developer", "content": "S"}, user(parts)]
    neutral = {"frequency_penalty": 0.0, "logprobs": False, "response_format": {"type": "text"}, "user": "me"}
    neutral |= {"stop": None, "tool_choice": "none", "tools": TOOLS, "extra_body": {"top_k": -1}}
    assert texts(chat("full", messages, top_p=0, max_tokens=None, max_completion_tokens=16, **neutral)) == expected
    assert texts(chat("full", [user("a\nb")], temperature=0)) != expected


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [(None, "né\u2028🙂 END.", 16), ("END", "né\u2028🙂 ", 14), (["x", "🙂"], "né\u2028", 10)],
)
def test_a_reply_ends_at_its_stop_token_or_before_a_stop_string(chat, chat_server, stop, text, tokens):
    policy = chat_server.policy("bot").network
    with dictating(policy, "né\u2028🙂 END.</s>"):
        whole = chat(stop=stop, max_tokens=50)
    assert (texts(whole), whole.choices[0].finish_reason, whole.usage.completion_tokens) == ([text], "stop", tokens)
    with dictating(policy, "né\u2028🙂 END.</s>"), Client(reward_url=chat_server.url) as own:
        *chunks, last = own.stream_chat("bot", "Hi", stop=stop)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert last.usage.completion_tokens == tokens


def test_reasoning_and_tool_calls_are_parsed_and_may_be_sent_back(client, chat, chat_server):
    policy = chat_server.policy("thinker").network
    call = '<tool_call>\n{"name": "bus_times", "arguments": {"stop": "Mill"}}\n</tool_call>'
    written = f"<think>\nLook it up.\n</think>\n\n{call}\n{call}<|im_end|>"
    options = {"tools": TOOLS, "max_tokens": 300, "extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}
    with dictating(policy, written):
        whole = chat("thinker", **options)
    with dictating(policy, written), client.chat.completions.stream(model="thinker", messages=HI, **options) as stream:
        joined = stream.get_final_completion()

    for (choice,) in (whole.choices, joined.choices):
        message = choice.message
        assert (choice.finish_reason, message.content or None) == ("tool_calls", None)
        assert message.reasoning_content == "Look it up." and len({call.id for call in message.tool_calls}) == 2
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
        assert calls == [("bus_times", {"stop": "Mill"})] * 2

    message = whole.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "9:05"}
    following = chat("thinker", [*HI, message, result], **options | {"max_tokens": 1})
    assert following.usage.prompt_tokens > whole.usage.total_tokens


def test_best_of_returns_the_replies_that_the_reward_model_scores_highest(chat, chat_server):
    replies = texts(chat(n=5, seed=1))
    scores = chat_server.scores("rm", [{"prompt": "Hi", "response": reply} for reply in replies])
    ranked = sorted(zip(scores, replies, strict=True), reverse=True)
    best_of = {"best_of": {"n": 5, "reward": "rm"}}

    answer = chat(n=2, seed=1, extra_body=best_of)

    assert texts(answer) == [reply for _, reply in ranked[:2]] != replies[:2]
    assert answer.best_of["scores"] == approx([score for score, _ in ranked], abs=1e-5)
    assert (answer.best_of["reward"], answer.choices[1].score) == ("rm@1", answer.best_of["scores"][1])
    chunks = list(chat(seed=1, stream=True, extra_body=best_of))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ranked[0][1]
    assert chunks[-1].best_of["scores"] == approx(answer.best_of["scores"], abs=1e-5)

    cut = chat(messages=[user("a" * 150)], extra_body={"best_of": {"n": 2, "reward": "rm", "truncate": True}})
    assert cut.best_of["usage"]["prompts_cut"] == 2


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"frequency_penalty": 0.5}, "frequency_penalty", "set it to 0"),
        ({"logprobs": True}, "logprobs", "does not support"),
        ({"response_format": {"type": "json_object"}}, "response_format", "does not support"),
        ({"tool_choice": "required", "tools": TOOLS}, "tool_choice", "cannot force"),
        ({"parallel_tool_calls": False, "tools": TOOLS}, "parallel_tool_calls", "does not support"),
        ({"tools": [{"function": {"name": "f", "strict": True}}]}, "tools.0.function.strict", "does not support"),
        ({"tools": TOOLS}, "tools", "never see them"),
        ({"temprature": 0}, "temprature", "Did you mean `temperature`"),
        ({"max_completion_tokens": 3}, "max_tokens", "differs"),
        ({"stop": ""}, "stop.0", "at least 1"),
        ({"n": 129}, "n", "128"),
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"role": "usr", "content": "a"}]}, "messages.0.role", "Did you mean `user`"),
        ({"messages": [user([{"type": "image_url"}])]}, "messages.0.content.0", "Only text"),
        ({"messages": [user("a" * 300)]}, "messages", "takes 256"),
        ({"messages": [user("a " * 4_000_000)]}, "messages", "takes 256"),
        ({"max_tokens": 250}, "max_tokens", "232 or fewer"),
        ({"model": "rm"}, "model", "is a reward model"),
        ({"model": "plain", "chat_template_kwargs": {"a": 1}}, "chat_template_kwargs", "no chat template"),
        ({"best_of": {"n": 2, "reward": "bot"}}, "best_of.reward", "is a policy"),
        ({"best_of": {"n": 2, "reward": "rm", "label": "x"}}, "best_of.label", "label"),
        ({"best_of": {"n": 2, "reward": "rm"}, "n": 3}, "best_of.n", "at least as many"),
        ({"best_of": {"n": 2, "reward": "rm"}, "messages": [user("a" * 150)]}, "messages", "best_of.truncate"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name_before_any_sampling(chat, chat_server, body, param, words):
    turns = chat_server.metric("chat_turns_total")
    with pytest.raises(openai.BadRequestError) as refused:
        chat(stream=True, extra_body=body)
    assert refused.value.param == param and words in refused.value.body["message"]
    assert chat_server.metric("chat_turns_total") == turns


def test_without_a_limit_a_reply_may_fill_the_window(chat, chat_server):
    with dictating(chat_server.policy("bot").network, "a"):
        assert chat(messages=[user("a" * 220)], max_tokens=None).usage.total_tokens == 256


def test_an_error_in_mid_stream_reaches_both_clients_and_the_next_request_is_served(chat, chat_server):
    policy, received = chat_server.policy("bot").network, []
    with dictating(policy, "ab") as script, pytest.raises(openai.APIError, match="failed while sampling"):
        script.append(RuntimeError("a secret path"))
        received.extend(chunk.choices[0].delta.content for chunk in chat(stream=True))
    assert received == ["", "a", "b"]
    with dictating(policy, "ab") as script, Client(reward_url=chat_server.url) as own:
        script.append(torch.OutOfMemoryError())
        with pytest.raises(PrefloopError, match="out of memory"):
            list(own.stream_chat("bot", "Hi"))
        with pytest.raises(openai.InternalServerError) as refused:
            chat()
    assert (refused.value.status_code, refused.value.response.headers["Retry-After"]) == (503, "1")
    assert chat(temperature=0).usage.completion_tokens == 16


def test_only_the_admin_key_chats_with_a_starting_model_which_is_fed_as_its_policy_is(start_server, policies):
    base = policies.model_dirs[0] / "chat"
    model, tokenizer = (auto.from_pretrained(base) for auto in (AutoModelForCausalLM, AutoTokenizer))
    seen = [{"role": "system", "content": "Be brief."}, *HI]
    inputs = tokenizer.apply_chat_template(seen, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]

    server = start_server(policies, api_key="admin-key", read_key="read-key")
    asked = {"model": "full", "messages": HI, "temperature": 0, "max_tokens": 12}
    with server.openai("admin-key") as admin, server.openai("read-key") as reader:
        start = admin.chat.completions.create(**asked, extra_body={"starting_model": True})
        assert (start.model, texts(start)) == ("full@1:start", [tokenizer.decode(ids, skip_special_tokens=True)])
        assert texts(admin.chat.completions.create(**asked)) != texts(start)
        with pytest.raises(openai.PermissionDeniedError):
            reader.chat.completions.create(**asked, extra_body={"starting_model": True})


def test_every_key_lists_and_reaches_the_published_policies_and_no_other_model(start_server, policies):
    server = start_server(policies, api_key="admin-key", score_key="score-key", reward_model="rm")
    with server.openai("score-key") as client, server.openai("wrong") as stranger:
        listed = list(client.models.list())
        assert [model.id for model in listed[:5]] == ["rm@1", "bot", "bot@2", "bot@1", "full"]
        assert [(model.kind, model.devices) for model in listed[:2]] == [("reward_model", ["cpu"]), ("policy", [])]
        openai.types.Model.model_validate(listed[1].to_dict())
        assert client.models.retrieve("bot").model == "bot@2"
        for name in ("gpt-4o", "bot@3", str(policies.model_dirs[0] / "chat")):
            with pytest.raises(openai.NotFoundError, match="published"):
                client.chat.completions.create(model=name, messages=HI)
        with pytest.raises(openai.PermissionDeniedError):
            client.chat.completions.create(model="bot", messages=HI, extra_body={"best_of": {"n": 2, "reward": "a/b"}})
        with pytest.raises(openai.AuthenticationError):
            stranger.chat.completions.create(model="bot", messages=HI)


def test_prefloops_own_client_chats_and_takes_a_reply_back(chat, chat_server):
    with Client(reward_url=chat_server.url) as own:
        first = own.chat("bot", "Hi", temperature=0, max_tokens=16)
        assert texts(first) == texts(chat(temperature=0))
        second = own.chat("bot", [*HI, first.choices[0].message, user("More")], max_tokens=1)
        assert second.usage.prompt_tokens > first.usage.total_tokens
        assert [model.id for model in own.rewards.list_policies()][:3] == ["bot", "bot@2", "bot@1"]
        with pytest.raises(InvalidInput, match="temperature"):
            own.chat("bot", "Hi", temperature=-1)
