import threading
from contextlib import ExitStack

import httpx
import pytest
from safetensors.torch import load_file

from prefloop.settings import Settings
from prefloop_reward_server.app import create_app
from tests.support.classifiers import classifier_giving, put_in_hub_cache
from tests.support.published import publish, tiny_network
from tests.support.reward_server import reward_server_settings, running_app
from tests.support.tiny import tiny_model


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """A folder of models. `minus-three` is also published as `six`; it and `sentiment` are commits of `acme/rm`."""
    root = tmp_path_factory.mktemp("zoo")
    tiny_model(root / "chat", labels=["score"], chat=True, max_position_embeddings=128)
    tiny_model(root / "plain", labels=["score"], seed=1)
    tiny_model(root / "gpt2", "gpt2", labels=["score"], bos=False)
    tiny_model(root / "bert", "bert", labels=["score"])
    tiny_model(root / "headless")
    classifier_giving(root / "sentiment", ["NEG", "POS"], {"dull": [3, -2], "superb": [-1, 4]})
    classifier_giving(root / "minus-three", ["score"], {"low": [-3], "high": [6]})
    settings = Settings(home=root / "home")
    start = tiny_network(settings, root / "minus-three", max_length=128)
    start.network.model.load_state_dict(load_file(root / "minus-three" / "model.safetensors"))
    publish(settings, "six", start, stats=(2, 4))
    put_in_hub_cache(root / "cache", root / "sentiment", "acme/rm", "a" * 40)
    put_in_hub_cache(root / "cache", root / "minus-three", "acme/rm", "b" * 40, main=False)
    return root


@pytest.fixture(scope="session")
def zoo_settings(zoo):
    return Settings(home=zoo / "home", model_dirs=[zoo], model_cache=zoo / "cache")


class Server(httpx.Client):
    def __init__(self, app, url):
        super().__init__(base_url=url, trust_env=False, timeout=240)
        self.app, self.url = app, url

    def answer(self, path, **body):
        response = self.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, status, **body):
        response = self.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()["error"]

    def scores(self, model, inputs, **options):
        return self.answer("/v1/score", model=model, inputs=inputs, **options)["scores"]

    def loaded(self):
        return sorted(model["model"].rpartition("/")[2] for model in self.get("/v1/models").json()["data"])

    def metric(self, name, **labels):
        return self.app.state.registry.get_sample_value(f"prefloop_reward_{name}", labels)

    def model(self, name):
        self.answer("/v1/models/load", model=name)
        return next(model for _, model in self.app.state.scoring.pool.loaded() if name in model.name)


class Gate:
    """Holds a real model at the start of its forward pass until opened, so that a test decides what queues up."""

    def __init__(self, scorer):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._hook = scorer.network.model.get_input_embeddings().register_forward_pre_hook(self._wait)

    def _wait(self, module, arguments):
        self.reached.set()
        assert self.opened.wait(240)

    def open(self):
        self.opened.set()
        self._hook.remove()


def _start(stack, settings, **overrides):
    app = create_app(reward_server_settings(settings, **overrides))
    return stack.enter_context(Server(app, stack.enter_context(running_app(app))))


@pytest.fixture(scope="module")
def server(zoo_settings):
    with ExitStack() as stack:
        yield _start(stack, zoo_settings, reward_model="chat", reward_max_inputs=100, reward_max_characters=100_000)


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda settings, **overrides: _start(stack, settings, **overrides)


@pytest.fixture
def hold(start_server):  # depends on it so that gates open before servers stop
    gates = []
    yield lambda scorer: gates.append(Gate(scorer)) or gates[-1]
    for gate in gates:
        gate.open()
