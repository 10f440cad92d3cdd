"""Each model's chat template in TRL, through every route. Stock transformers renders and scores the expected value."""

import re
import shutil

import pytest
import torch
from pytest import approx
from transformers import AutoModelForSequenceClassification

from prefloop.client.scoring import RewardClient
from prefloop.client.trl import RewardFunction
from prefloop.rendering.formats import pin_date
from prefloop.settings import Settings
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import TextFormat, read_manifest
from prefloop_reward_server.app import create_app
from tests.reward_server.conftest import Server
from tests.support.datasets import chat, pair, store_rows
from tests.support.manifests import write_manifest
from tests.support.published import publish, tiny_network
from tests.support.reward_server import reward_server_settings, running_app
from tests.support.scoring import evaluated, rewarded
from tests.support.templates import CONTROL_TOKEN, TEMPLATES, VISION_ONLY, every_models_template, template_tokenizer
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.usefixtures("no_plots")

PROMPT, REPLY = chat("Hi", "Hello", "Name a tea."), "Assam, é."
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Name a tea.\n\nAssistant:"


class Models:
    """One set of weights, published under each template."""

    def __init__(self, root):
        self.tokenizer = template_tokenizer()
        base = tiny_model(root / "base", labels=["score"], vocab_size=len(self.tokenizer), max_position_embeddings=4096)
        self.tokenizer.save_pretrained(base)
        self.stock = AutoModelForSequenceClassification.from_pretrained(base)
        self.settings = Settings(home=root / "home", model_dirs=[root])
        start = tiny_network(self.settings, base, max_length=4096)
        start.network.model.load_state_dict(self.stock.state_dict())
        publish(self.settings, "first", start)
        self.dataset = store_rows(self.settings, [pair(PROMPT, REPLY), pair(TRANSCRIPT, f" {REPLY}", " B")])

    def publish(self, name):
        layout, template = Layout(self.settings.artifact_dir), pin_date(TEMPLATES[name])
        folder = shutil.copytree(layout.model_version("first", 1), layout.model_version(name.replace("_", "-"), 1))
        changes = {"text_format": TextFormat(mode="chat", template=template), "probes": []}
        write_manifest(folder, read_manifest(folder).model_copy(update=changes))
        self.tokenizer.chat_template = template
        return name.replace("_", "-")

    def render(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)

    @torch.no_grad()
    def score(self, text):
        return self.stock(**self.tokenizer(text, add_special_tokens=False, return_tensors="pt")).logits.item()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return Models(tmp_path_factory.mktemp("templates"))


@pytest.fixture(scope="module")
def server(models):
    app = create_app(reward_server_settings(models.settings))
    with running_app(app) as url, Server(app, url) as server:
        models.settings.reward_url = url
        yield server


def answered(reply):
    return [*PROMPT, {"role": "assistant", "content": reply}]


@every_models_template
def test_a_row_gets_one_score_from_every_route(server, models, name):
    model = models.publish(name)
    whole, asked = models.render(answered(REPLY)), models.render(PROMPT, add_generation_prompt=True)
    expected = approx(models.score(whole), abs=1e-4)
    before, _, closing = whole.rpartition(REPLY)
    # A policy stops at the first control token after its reply. GLM's template writes none, and stops at the user's.
    end = found.end() if (found := CONTROL_TOKEN.search(closing)) else 0
    stop = closing[:end] or "<|user|>"

    def send(route, **body):
        return server.answer(f"/models/{model}{route}", **body)

    inputs = [{"prompt": PROMPT, "response": REPLY}, {"messages": answered(REPLY)}, {"text": whole}]
    inputs += [{"text": whole.rstrip()}, {"prompt": TRANSCRIPT, "response": f" {REPLY}"}]
    assert server.scores(model, inputs) == [expected] * 5
    assert evaluated(models.settings, model, models.dataset)[::2] == [expected] * 2
    assert rewarded(models.settings, {"model": model}, models.dataset)[::2] == [expected] * 2
    assert server.answer("/v1/rank", model=model, prompt=PROMPT, responses=[REPLY])["results"][0]["score"] == expected

    # TRL gives a reward function the prompt's messages, and the reply as one more.
    with RewardClient(server.url) as client:
        assert RewardFunction(client, model)(prompts=[PROMPT], completions=[answered(REPLY)[-1:]]) == [expected]

    # OpenRLHF and LLaMA-Factory decode the prompt's and the sampled ids, with special tokens.
    sampled = [asked + REPLY + stop, before + REPLY + stop, asked + REPLY, asked + REPLY + "</s>"]
    texts = models.tokenizer.batch_decode(models.tokenizer(sampled, add_special_tokens=False)["input_ids"])
    assert send("/get_reward", query=texts, prompts=[asked] * 4, labels=[None] * 4)["rewards"] == [expected] * 4
    assert send("/v1/score/evaluation", model="model", messages=texts)["scores"] == [expected] * 4

    # verl removes only EOS from the reply, renders the conversation, and removes the text's BOS.
    for reply in (REPLY, (REPLY + stop.lstrip()).replace("</s>", "")):
        text = models.render(answered(reply)).removeprefix("<s>")
        if "< |eot|>" in text:
            continue  # Muse's template has made words of the stop token, which nothing tells from a reply's own
        assert send("/classify", model="/rm", input=text, activation=False)["data"][-1]["probs"][-1] == expected
        assert send("/v1/embeddings", model="/rm", input=text)["data"][-1]["embedding"][-1] == expected
    assert send("/classify", text=whole)["embedding"] == [expected]
    assert send("/classify", messages=answered(REPLY), use_activation=False)["data"][0]["probs"] == [expected]


@pytest.mark.parametrize("name", VISION_ONLY)
def test_a_template_that_takes_no_plain_text_is_refused(server, models, name):
    refusal = server.refusal("/v1/models/load", 422, model=models.publish(name))
    assert re.search("chat template (leaves out|fails)", refusal["message"])
