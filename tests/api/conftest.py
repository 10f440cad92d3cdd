import shutil
from types import SimpleNamespace

import pytest

from prefloop.settings import Settings
from tests.support.api import running_api
from tests.support.checks import LORA, ROWS, adapter, others_reward_models
from tests.support.published import publish, publish_tiny_reward_model, tiny_network
from tests.support.reward_server import running_reward_server
from tests.support.tiny import tiny_model


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """An API and a reward server, with folders and published models of every sort. Specs name folders by their name."""
    root = tmp_path_factory.mktemp("checks")
    settings = Settings(home=root / "home", model_dirs=[root])
    tiny_model(root / "lm", max_position_embeddings=128)
    tiny_model(root / "encoder", "bert")
    tiny_model(root / "classifier", labels=["NEG", "POS"])
    (tiny_model(root / "no-weights") / "model.safetensors").unlink()
    shutil.copytree(root / "lm", root / "no-tokenizer", ignore=shutil.ignore_patterns("tokenizer*"))
    (root / "empty").mkdir()
    adapter(root / "sft", root / "lm")
    adapter(root / "dora", root / "lm", use_dora=True)
    adapter(root / "replicated", root / "lm", layer_replication=[[0, 2], [1, 2]])
    others_reward_models(root)
    publish_tiny_reward_model(settings, "rm")
    publish_tiny_reward_model(settings, "encoder-rm", family="bert")
    publish(settings, "kindness", tiny_network(settings, tiny_model(root / "named", labels=["kind"]), lora=LORA))
    publish(settings, "tuned", tiny_network(settings, root / "lm", "policy", lora=LORA, max_length=100))
    with running_reward_server(settings) as settings.reward_url, running_api(settings) as api:
        yield SimpleNamespace(api=api, settings=settings, rows=api.upload(ROWS))
