"""Chat and scoring share devices and memory. Gates decide what waits for what, so nothing here is timed."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from prefloop.modeling.sampling.requests import Request
from prefloop.rendering.tokens import Tokens
from tests.support.conversations import user
from tests.support.dictation import dictating
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

CHAT = "/v1/chat/completions"
PAIR = [{"prompt": "Hi", "response": "Hello"}]
TEXT = [Tokens((1, 5, 2), 0)]


def asking(model="bot", text="Hi", **options):
    return {"model": model, "messages": [user(text)], "max_tokens": 8, "temperature": 0} | options


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)


def on_forward(model, action):
    return model.network.model.get_input_embeddings().register_forward_pre_hook(lambda *_: action())


def streaming(server, **body):
    """Its replies have been submitted by the time that its status arrives."""
    response = server.send(server.build_request("POST", CHAT, json=asking(stream=True, **body)), stream=True)
    assert response.status_code == 200
    return response


def test_scoring_waits_for_one_forward_pass_of_sampling_even_within_a_prefill(start_server, policies, hold):
    server = start_server(policies, reward_token_budget=32)
    policy, reward, passes, scored = server.policy("bot"), server.model("rm"), [], []
    gate = hold(policy)
    streams = [streaming(server, max_tokens=1)]
    assert gate.reached.wait(240)
    streams += [streaming(server, text=letter * 40) for letter in "abc"]

    def send_two_batches():
        passes.append("sampling")
        scored.append(reward.batcher.submit(reward.scorer, [Tokens((token,) * 30, 1) for token in (5, 6)]))

    with on_forward(policy, send_two_batches), on_forward(reward, lambda: passes.append("scoring")):
        gate.open()
        assert all(stream.read().endswith(b"data: [DONE]\n\n") for stream in streams)
        assert all(future.result(240) for future in scored)

    assert len(scored) >= 3 + 7
    assert passes[passes.index("sampling") :] == ["sampling", "scoring", "scoring"] * len(scored)


def test_the_replies_of_best_of_are_scored_after_all_other_requests(chat_server, hold, background):
    chat_server.policy("bot")
    reward, order = chat_server.model("rm"), []
    gate = hold(reward)
    reward.batcher.submit(reward.scorer, TEXT)
    assert gate.reached.wait(240)
    for name, can_wait in (("chat", True), ("job", False)):
        future = reward.batcher.submit(reward.scorer, TEXT, can_wait=can_wait)
        future.add_done_callback(lambda _, name=name: order.append(name))
    gate.open()
    wait_until(lambda: len(order) == 2)
    assert order == ["job", "chat"]

    gate = hold(reward)
    choosing = background(chat_server.answer, CHAT, **asking(best_of={"n": 4, "reward": "rm"}))
    assert gate.reached.wait(240)
    assert (chat_server.metric("waiting_inputs"), chat_server.metric("chat_waiting_replies")) == (0, 4)
    assert [ticket.can_wait for ticket in reward.batcher._tickets] == [True]
    gate.open()
    assert len(choosing.result(240)["best_of"]["scores"]) == 4


def test_a_full_chat_queue_refuses_only_that_policys_chats(start_server, policies, hold, background):
    server = start_server(policies, chat_queue_replies=4, reward_queue_inputs=4)
    gate = hold(server.policy("bot"))
    stream = streaming(server, best_of={"n": 4, "reward": "rm"})
    refused = server.post(CHAT, json=asking())
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    other, scores = streaming(server, model="bot@1"), background(server.scores, "rm", PAIR)
    wait_until(lambda: scores.done() or server.metric("waiting_inputs") == 1)
    gate.open()
    assert len(scores.result(240)) == 1 and b"[DONE]" in stream.read() and b"[DONE]" in other.read()
    server.answer(CHAT, **asking())


def test_requests_to_one_policy_share_their_turns_and_keep_their_replies(chat_server, hold):
    alone = [chat_server.answer(CHAT, **asking(text=text))["choices"][0]["message"]["content"] for text in "abcd"]
    gate = hold(chat_server.policy("bot"))
    with chat_server.openai() as client:
        before = chat_server.metric("chat_turns_total")
        streams = [client.chat.completions.create(**asking(text=text, stream=True)) for text in "abcd"]
        gate.open()
        assert ["".join(chunk.choices[0].delta.content or "" for chunk in each) for each in streams] == alone
    assert chat_server.metric("chat_turns_total") - before <= 8 + 1


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_place(chat_server, hold, stream):
    policy = chat_server.policy("bot")
    gate, before = hold(policy), chat_server.metric("chat_sampled_tokens_total")
    left = chat_server.metric("abandoned_requests_total")
    with dictating(policy.network, "a"):
        with chat_server.connect(CHAT, asking(max_tokens=200, stream=stream)):
            assert gate.reached.wait(240)
        wait_until(lambda: chat_server.metric("chat_waiting_replies") == 0)
        gate.open()
        chat_server.answer(CHAT, **asking())
    assert chat_server.metric("chat_sampled_tokens_total") - before == 1 + 8
    wait_until(lambda: chat_server.metric("abandoned_requests_total") == left + 1)


def test_requests_that_are_given_up_while_scoring_has_the_device_do_not_pile_up(chat_server, hold):
    def replies_in_memory():
        gc.collect()
        return sum(type(each) is Request for each in gc.get_objects())

    chat_server.policy("bot")
    reward = chat_server.model("rm")
    gate = hold(reward)
    reward.batcher.submit(reward.scorer, TEXT)
    assert gate.reached.wait(240)
    before = replies_in_memory()
    for _ in range(4):
        streaming(chat_server, n=50).close()
    wait_until(lambda: chat_server.metric("chat_waiting_replies") == 0)
    assert replies_in_memory() - before < 150  # one awaits its turn, and the last may still be closing


def test_a_client_that_stops_reading_is_dropped(chat_server, monkeypatch):
    app = chat_server.app.middleware_stack

    async def behind_a_full_socket(scope, receive, send):
        await app(scope, receive, lambda message: asyncio.Event().wait() if "body" in message else send(message))

    monkeypatch.setattr(chat_server.app, "middleware_stack", behind_a_full_socket)
    monkeypatch.setattr("prefloop_reward_server.routes.chat._STALLED_SECONDS", 0)
    with pytest.raises(httpx.RemoteProtocolError):
        streaming(chat_server).read()
    assert chat_server.metric("chat_waiting_replies") == 0


def test_lora_versions_share_their_base_and_each_has_a_cache(start_server, policies):
    server = start_server(policies, chat_cache_tokens=100)
    first = server.policy("bot@1")
    weights = server.metric("weight_bytes", device="cpu")
    server.policy("bot@2")
    assert weights < server.metric("weight_bytes", device="cpu") < 1.1 * weights
    layers, heads, head_size = 2, 2, 8
    assert (
        server.metric("cache_bytes", device="cpu")
        == 2 * first.cache_bytes
        == 2 * 100 * 2 * layers * heads * head_size * 4
    )
    assert "PREFLOOP_CHAT_CACHE_TOKENS" in server.refusal(CHAT, 400, **asking(max_tokens=99))["message"]


@pytest.fixture
def cramped(start_server, policies):
    """It has room for a policy with its cache or for the reward model, and not for both."""
    return start_server(policies, chat_cache_tokens=256, reward_memory_limit=250_000)


def test_chat_evicts_an_idle_reward_model_and_not_one_that_a_job_holds(cramped):
    cramped.scores("rm", PAIR)
    policy = weakref.ref(cramped.policy("bot").network)
    assert cramped.loaded() == ["bot@2"]
    wait_until(lambda: cramped.metric("chat_waiting_replies") == 0)
    cramped.scores("rm", PAIR, keep_alive_seconds=3600)
    assert policy() is None
    assert cramped.refusal(CHAT, 503, **asking())["code"] == "no_room"
    assert cramped.loaded() == ["rm@1"]


def test_a_stream_keeps_its_policy_and_then_chat_gives_way_to_the_reward_model(cramped, hold):
    gate = hold(cramped.policy("bot"))
    stream = streaming(cramped)
    assert cramped.refusal("/v1/score", 503, model="rm", inputs=PAIR)["code"] == "no_room"
    assert "reward model is waiting" in cramped.refusal(CHAT, 503, **asking())["message"]
    gate.open()
    assert b"[DONE]" in stream.read()
    wait_until(lambda: cramped.metric("chat_waiting_replies") == 0)
    assert len(cramped.scores("rm", PAIR)) == 1
    cramped.answer(CHAT, **asking())


def test_a_policy_is_not_evicted_before_the_sampler_has_let_go_of_it(cramped, hold):
    gate = hold(cramped.policy("bot"))
    with cramped.connect(CHAT, asking()):
        assert gate.reached.wait(240)
    wait_until(lambda: cramped.metric("chat_waiting_replies") == 0)
    assert cramped.post("/v1/models/load", json={"model": "rm"}).status_code == 503
    gate.open()
    wait_until(lambda: cramped.post("/v1/models/load", json={"model": "rm"}).is_success)


def test_chat_also_gives_up_the_reward_model_of_best_of(start_server, policies, tmp_path, hold):
    tiny_model(tmp_path / "large", labels=["score"], num_hidden_layers=8)  # it fits beside neither of the others
    folders = [*policies.model_dirs, tmp_path]
    server = start_server(policies, model_dirs=folders, chat_cache_tokens=256, reward_memory_limit=400_000)
    gate = hold(server.policy("bot"))
    stream = streaming(server, best_of={"n": 2, "reward": "rm"})

    assert server.refusal("/v1/score", 503, model="large", inputs=PAIR)["code"] == "no_room"

    for options in ({}, {"best_of": {"n": 2, "reward": "rm"}}):
        refused = server.send(server.build_request("POST", CHAT, json=asking(stream=True, **options)), stream=True)
        assert refused.status_code == 503 and b"reward model is waiting" in refused.read()
    gate.open()
    assert b"[DONE]" in stream.read()
    wait_until(lambda: server.metric("chat_waiting_replies") == 0)
    assert len(server.scores("large", PAIR)) == 1


def test_chat_does_not_give_way_to_another_chats_reward_model(cramped, hold):
    hold(cramped.policy("bot"))
    with closing(streaming(cramped)):
        assert cramped.refusal(CHAT, 503, **asking(best_of={"n": 2, "reward": "rm"}))["param"] == "best_of.reward"
        streaming(cramped).close()


def test_a_prompt_counts_towards_the_limit_on_text_once_for_each_reply(chat_server):
    unread = {"chat_template_kwargs": {"note": "a" * 200_000}}
    assert chat_server.refusal(CHAT, 413, **asking(best_of={"n": 128, "reward": "rm"}, **unread))["param"] == "messages"


def test_a_cache_that_cannot_fit_is_refused_before_the_policy_is_loaded(start_server, policies):
    server = start_server(policies, reward_memory_limit=1_000_000)
    error = server.refusal(CHAT, 400, **asking())
    assert error["code"] == "model_too_large" and "PREFLOOP_CHAT_CACHE_TOKENS" in error["message"]
    assert server.metric("model_loads_total") == 0


def test_a_turn_that_may_compile_waits_for_a_load_without_holding_scoring_up(chat_server):
    reward, borrowed = chat_server.model("rm"), threading.Event()
    with reward.batcher.may_compile:
        threading.Thread(target=lambda: (reward.batcher.borrow(may_compile=True), borrowed.set())).start()
        assert len(chat_server.scores("rm", PAIR)) == 1 and not borrowed.is_set()
    assert borrowed.wait(240) and reward.batcher.may_compile.locked()
    reward.batcher.give_back()
    assert not reward.batcher.may_compile.locked()
