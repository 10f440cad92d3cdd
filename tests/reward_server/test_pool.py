import shutil
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from prefloop.modeling.loading import inference
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import read_manifest
from tests.support.manifests import write_manifest
from tests.support.published import publish_tiny_reward_model
from tests.support.servers import wait_until

INPUTS = [{"prompt": "Hi", "response": "Hello"}]


@pytest.fixture
def clients(start_server):
    threads = ThreadPoolExecutor(32)
    yield threads
    threads.shutdown(wait=False)


@pytest.fixture
def room_for(start_server, settings, zoo, tmp_path):
    """A server with memory for so many of the models a, b and c."""
    for name in "abc":
        shutil.copytree(zoo / "plain", tmp_path / name)
    size = (zoo / "plain" / "model.safetensors").stat().st_size
    return lambda count, **overrides: start_server(settings, reward_memory_limit=int(size * (count + 0.5)), **overrides)


def test_the_least_recently_used_model_is_evicted_and_freed(room_for):
    server = room_for(2)
    server.scores("a", INPUTS)
    evicted = weakref.ref(server.model(server.answer("/v1/score", model="b", inputs=INPUTS)["model"]).scorer.network)
    server.scores("a", INPUTS)
    server.scores("c", INPUTS)
    assert server.loaded() == ["a", "c"]
    assert evicted() is None


def test_naming_a_policy_evicts_nothing(room_for, settings):
    publish_tiny_reward_model(settings, "tuned")
    folder = Layout(settings.artifact_dir).model_version("tuned", 1)
    write_manifest(folder, read_manifest(folder).model_copy(update={"kind": "policy"}))
    server = room_for(1)
    server.scores("a", INPUTS)
    assert "is a policy" in server.refusal("/v1/score", 422, model="tuned", inputs=INPUTS)["message"]
    assert server.loaded() == ["a"]


def test_a_model_that_a_request_is_using_is_not_evicted(room_for, clients, hold):
    server = room_for(1)
    gate = hold(server.model("a").scorer)
    running = clients.submit(server.scores, "a", INPUTS)
    assert gate.reached.wait(240)
    assert server.refusal("/v1/score", 503, model="b", inputs=INPUTS)["code"] == "no_room"
    gate.open()
    assert running.result() == server.scores("b", INPUTS)
    assert server.loaded() == ["b"]


def test_a_jobs_hold_outlasts_other_requests(room_for):
    server = room_for(1)
    server.scores("a", INPUTS, keep_alive_seconds=3600)
    server.scores("a", INPUTS)
    assert server.refusal("/v1/score", 503, model="b", inputs=INPUTS)["code"] == "no_room"
    assert server.get("/v1/models").json()["data"][0]["keep_alive_seconds"] > 3000


def test_a_hold_lapses_by_itself(room_for):
    server = room_for(1)
    server.answer("/v1/models/load", model="a", keep_alive_seconds=0.2)
    wait_until(lambda: server.post("/v1/models/load", json={"model": "b"}).is_success)
    assert server.loaded() == ["b"]


def test_a_model_beyond_the_limit_is_refused_before_it_loads(room_for):
    server = room_for(0)
    assert server.refusal("/v1/score", 422, model="a", inputs=INPUTS)["code"] == "model_too_large"
    assert server.metric("model_loads_total") == 0


def test_adapters_share_their_base_and_keep_their_own_scores(start_server, settings):
    for name, seed in (("first", 0), ("second", 1)):
        publish_tiny_reward_model(settings, name, lora=True, seed=seed)
    alone = {name: start_server(settings).scores(name, INPUTS) for name in ("first", "second")}
    server = start_server(settings)
    assert {name: server.scores(name, INPUTS) for name in ("first", "second")} == alone
    assert server.scores("first", INPUTS) == alone["first"] != alone["second"]
    sizes = [model["memory_bytes"] for model in server.get("/v1/models").json()["data"]]
    assert max(sizes) < server.metric("weight_bytes", device="cpu") < 0.75 * sum(sizes)


def test_a_slow_load_happens_once_and_holds_up_no_other_model(room_for, clients):
    server = room_for(2, reward_queue_inputs=3)
    expected = server.scores("a", INPUTS)
    with inference._LOADING:  # every load takes this lock
        waiting = [clients.submit(server.scores, "b", INPUTS) for _ in range(3)]
        wait_until(lambda: server.metric("waiting_inputs") == 3)
        assert server.scores("a", INPUTS) == expected
    assert [future.result() for future in waiting] == [approx(expected, abs=1e-5)] * 3
    assert server.metric("model_loads_total") == 2


@pytest.mark.parametrize("limit", [{"reward_queue_inputs": 2}, {"reward_queue_characters": 14}])
def test_a_full_queue_answers_503_with_retry_after_and_then_recovers(room_for, clients, hold, limit):
    server = room_for(1, **limit)
    gate = hold(server.model("a").scorer)
    waiting = [clients.submit(server.scores, "a", INPUTS) for _ in range(2)]
    wait_until(lambda: server.metric("waiting_inputs") == 2)
    refused = server.post("/models/a/get_reward", json={"query": ["a"]})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert server.get("/healthz").is_success
    gate.open()
    assert [future.result() for future in waiting] == [approx(server.scores("a", INPUTS), abs=1e-5)] * 2


def test_the_inputs_of_a_client_that_hangs_up_are_not_scored(room_for, clients, hold):
    server = room_for(1)
    gate = hold(server.model("a").scorer)
    running = clients.submit(server.scores, "a", INPUTS)
    assert gate.reached.wait(240)
    body = b'{"query": ["one", "two"]}'
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as connection:
        connection.sendall(f"POST /models/a/get_reward HTTP/1.1\r\n{head}\r\n\r\n".encode() + body)
        wait_until(lambda: server.metric("waiting_inputs") == 3)
    wait_until(lambda: server.metric("waiting_inputs") == 1)
    gate.open()
    assert running.result() == server.scores("a", INPUTS)
    assert (server.metric("inputs_total"), server.metric("abandoned_requests_total")) == (2, 1)


def test_many_clients_on_several_models_each_get_their_own_scores(server, clients):
    work = [(["plain", "bert", "gpt2"][n % 3], [{"prompt": f"Q{n % 2}", "response": f"{n} " * n}]) for n in range(48)]
    expected = [server.scores(*request) for request in work]
    assert list(clients.map(lambda request: server.scores(*request), work)) == [approx(e, abs=1e-5) for e in expected]
