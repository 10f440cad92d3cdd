import pytest

from prefloop.errors import InvalidInput, ModelError
from prefloop.modeling.comparison import compare_replies
from prefloop.storage.sources import resolve_model
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.tiny import tiny_model


def compare(settings, name, prompt="The film was"):
    source = resolve_model(name, settings)
    return compare_replies(source, settings, prompt, system=None, max_new_tokens=24, temperature=1.0, seed=3)


@pytest.mark.parametrize("lora", [None, {"r": 4}], ids=["full", "lora"])
def test_the_starting_reply_is_the_untrained_models(settings, tmp_path, lora):
    start = tiny_network(settings, tiny_model(tmp_path / "m"), "policy", lora=lora, format="chatml")
    untrained = compare(settings, publish(settings, "p", start))
    disturb(start.network)
    trained = compare(settings, publish(settings, "p", start))
    assert untrained.reply == untrained.start_reply == trained.start_reply != trained.reply
    with pytest.raises(InvalidInput, match="Shorten the prompt"):
        compare(settings, "p", "long " * 300)


def test_a_reward_model_cannot_generate(settings):
    with pytest.raises(ModelError, match="is a reward model"):
        compare(settings, publish_tiny_reward_model(settings, "rm"))
