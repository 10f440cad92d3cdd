import json
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx
import pytest
from safetensors.torch import load_file

from prefloop.settings import Settings
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import read_manifest
from prefloop_reward_server.app import create_app
from tests.support.classifiers import classifier_giving, put_in_hub_cache
from tests.support.conversations import template_model, user
from tests.support.manifests import write_manifest
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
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


@pytest.fixture(scope="session")
def policies(tmp_path_factory):
    """A home with two LoRA versions of `bot`, three fully tuned policies, and the reward model `rm`.

    `bot` has a window of 256 tokens and was tuned on 64. `full` has a system prompt, `plain` no chat template, and
    `thinker` Qwen3's, with thinking turned off.
    """
    root = tmp_path_factory.mktemp("policies")
    settings = Settings(home=root / "home", model_dirs=[root])
    chat = tiny_model(root / "chat", chat=True, max_position_embeddings=256)
    starts = [
        ("bot", chat, {"lora": {"r": 2}, "max_length": 64}),
        ("bot", chat, {"lora": {"r": 2}, "max_length": 64}),
        ("full", chat, {}),
        ("plain", tiny_model(root / "plain", "bloom"), {}),
        ("thinker", Path(template_model(root / "qwen", "qwen3")), {"template_options": {"enable_thinking": False}}),
    ]
    for seed, (name, base, options) in enumerate(starts):
        start = tiny_network(settings, base, "policy", **options)
        disturb(start.network, seed)
        publish(settings, name, start)
    folder = Layout(settings.artifact_dir).model_version("full", 1)
    write_manifest(folder, read_manifest(folder).model_copy(update={"system_prompt": "Be brief."}))
    publish_tiny_reward_model(settings, "rm", chat=True, max_length=128)
    return settings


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
        listed = self.get("/v1/models").json()["data"]
        return sorted({model["model"].rpartition("/")[2] for model in listed if model["devices"]})

    def metric(self, name, **labels):
        return self.app.state.registry.get_sample_value(f"prefloop_reward_{name}", labels)

    def model(self, name):
        self.answer("/v1/models/load", model=name)
        return next(model for _, model in self.app.state.scoring.pool.loaded() if name in model.name)

    def openai(self, key="none"):
        import openai

        http = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=240, http_client=http)

    @contextmanager
    def connect(self, path, body):
        """Send a request, and hang up at the end of the block."""
        with closing(HTTPConnection(self.base_url.host, self.base_url.port)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            yield

    def policy(self, name):
        pinned = self.answer("/v1/chat/completions", model=name, messages=[user("Hi")], max_tokens=1)["model"]
        return next(model for _, model in self.app.state.scoring.pool.loaded() if model.name == pinned)


class Gate:
    """Holds a real model at the start of its forward pass until opened, so that a test decides what queues up."""

    def __init__(self, holder):
        """`holder` has a `network`: it is a scorer, or a loaded model."""
        self.reached, self.opened = threading.Event(), threading.Event()
        self._hook = holder.network.model.get_input_embeddings().register_forward_pre_hook(self._wait)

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


@pytest.fixture(scope="module")
def chat_server(policies):
    with ExitStack() as stack:
        yield _start(stack, policies)


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda settings, **overrides: _start(stack, settings, **overrides)


@pytest.fixture
def hold(start_server):  # depends on it so that gates open before servers stop
    gates = []
    yield lambda holder: gates.append(Gate(holder)) or gates[-1]
    for gate in gates:
        gate.open()
