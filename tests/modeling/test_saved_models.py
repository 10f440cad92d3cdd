"""Saving, loading, stacking and exporting models."""

import gc
import json
import subprocess
import sys

import pytest
import torch
import transformers

from prefloop.errors import InvalidInput, ModelError
from prefloop.modeling.export import export_model
from prefloop.modeling.loading.inference import LoadOptions, SharedBases, load_policy, storages
from prefloop.modeling.scorer import load_scorer
from prefloop.rendering.loading import load_renderer
from prefloop.storage.sources import folder_source, resolve_model
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.tiny import tiny_model

PROMPT, REPLIES = "Is it good? ", ["Yes.", "No, and here is a long account of why not."]
LORA = {"r": 2}


def scores(network):
    with torch.no_grad():
        return network.logits(network.renderer.encode(PROMPT, REPLIES))[:, 0]


def log_probs(policy):
    with torch.no_grad():
        return policy.reply_tokens(policy.renderer.encode(PROMPT, REPLIES)).log_probs


def trained(settings, name, base, kind="reward_model", **model):
    start = tiny_network(settings, base, kind, **model)
    disturb(start.network)
    publish(settings, name, start)
    return start.network


def served(settings, name, **options):
    return load_scorer(resolve_model(name, settings), settings, **options)


@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
@pytest.mark.parametrize(
    ("family", "tokenizer", "text_format"),
    [
        ("llama", {"pad_is_eos": True}, "auto"),
        ("llama", {"chat": True}, "auto"),
        ("gpt2", {"pad_is_eos": True, "bos": False}, "chatml"),
        ("bert", {}, "auto"),
    ],
    ids=["pad-is-eos", "chat", "added-tokens", "encoder"],
)
def test_trained_served_and_exported_scores_agree(settings, tmp_path, family, tokenizer, text_format, lora):
    network = trained(settings, "rm", tiny_model(tmp_path / "m", family, **tokenizer), lora=lora, format=text_format)
    expected = scores(network)
    torch.testing.assert_close(scores(served(settings, "rm").network), expected, atol=1e-5, rtol=0)

    export_model(resolve_model("rm", settings), settings, tmp_path / "out")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    if family == "bert":
        inputs = tokenizer([PROMPT] * 2, REPLIES, padding=True, return_tensors="pt")
    elif tokenizer.chat_template:
        chats = [[{"role": "user", "content": PROMPT}, {"role": "assistant", "content": reply}] for reply in REPLIES]
        inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
    else:
        inputs = tokenizer(
            [PROMPT + reply + tokenizer.eos_token for reply in REPLIES], padding=True, return_tensors="pt"
        )
    torch.testing.assert_close(stock(**inputs).logits[:, 0], expected, atol=1e-4, rtol=0)
    again = load_scorer(folder_source(tmp_path / "out"), settings)
    torch.testing.assert_close(scores(again.network), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_rows_of_added_tokens_train_reload_and_export(settings, tmp_path, tied):
    base = tiny_model(tmp_path / "m", tie_word_embeddings=tied)
    start = tiny_network(settings, base, "policy", lora=LORA, format="chatml")
    policy, before = start.network, log_probs(start.network)
    policy.reply_tokens(policy.renderer.encode(PROMPT, REPLIES)).log_probs.sum().backward()
    rows = [weight for name, weight in policy.named_parameters() if "trainable_tokens" in name]
    assert len(rows) == (1 if tied else 2)
    assert all(weight.grad.abs().sum(1).min() > 0 for weight in rows)
    disturb(policy)
    with policy.adapter_off():
        torch.testing.assert_close(log_probs(policy), before)

    source = resolve_model(publish(settings, "p", start), settings)
    loaded = load_policy(source, load_renderer(source, settings), settings, LoadOptions())
    torch.testing.assert_close(log_probs(loaded), log_probs(policy))
    with loaded.adapter_off():
        torch.testing.assert_close(log_probs(loaded), before)
    export_model(source, settings, tmp_path / "out")
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    ids = torch.tensor([policy.renderer.encode(PROMPT, REPLIES)[0].ids])
    torch.testing.assert_close(stock(ids).logits, policy.model(ids).logits, atol=1e-4, rtol=0)
    assert policy.renderer.tokenizer.convert_tokens_to_ids("<|im_end|>") in stock.generation_config.eos_token_id


def test_switching_the_adapter_off_keeps_an_earlier_adapter(settings, tmp_path):
    first = trained(settings, "first", tiny_model(tmp_path / "m"), "policy", lora=LORA)
    second = trained(settings, "second", "first", "policy", lora=LORA)
    with second.adapter_off():
        torch.testing.assert_close(log_probs(second), log_probs(first), atol=1e-5, rtol=0)
    source = resolve_model("second", settings)
    assert source.manifest.base.name == "first@1"
    loaded = load_policy(source, load_renderer(source, settings), settings, LoadOptions())
    torch.testing.assert_close(log_probs(loaded), log_probs(second))


@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
def test_training_goes_on_from_a_published_reward_model_with_its_head(settings, tmp_path, lora):
    first = trained(settings, "rm", tiny_model(tmp_path / "m"), lora=lora)
    torch.testing.assert_close(
        scores(tiny_network(settings, "rm", seed=5, lora=LORA).network), scores(first), atol=1e-5, rtol=0
    )


def test_a_reward_model_can_start_from_a_published_policy(settings, tmp_path):
    policy = trained(settings, "p", tiny_model(tmp_path / "m"), "policy", lora=LORA, format="chatml")
    network = tiny_network(settings, "p", lora=LORA).network
    ids = torch.tensor([policy.renderer.encode(PROMPT, REPLIES)[0].ids])
    hidden = [each.model.model(ids).last_hidden_state for each in (network, policy)]
    torch.testing.assert_close(*hidden, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_two_fresh_processes_give_the_trainers_scores(settings, tmp_path):
    expected = scores(trained(settings, "rm", tiny_model(tmp_path / "m"), lora=LORA)).tolist()
    program = f"""
from prefloop.storage.sources import resolve_model
from prefloop.modeling.scorer import load_scorer
from prefloop.settings import Settings
settings = Settings(home={str(settings.home)!r}, model_dirs=[{str(tmp_path)!r}])
scorer = load_scorer(resolve_model("rm", settings), settings)
print(scorer.logits(scorer.renderer.encode({PROMPT!r}, {REPLIES!r}), 1024)[:, 0].tolist())
"""
    for _ in range(2):
        output = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
        assert json.loads(output) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_a_model_without_its_head_does_not_load(settings, lora):
    source = resolve_model(publish_tiny_reward_model(settings, "rm", lora=lora), settings)
    (source.folder / "head.safetensors").unlink()
    with pytest.raises(ModelError, match="lost its head"):
        load_scorer(source, settings)


def test_a_language_model_is_not_served_with_a_random_head(settings, tmp_path):
    with pytest.raises(ModelError, match="no trained classification head"):
        served(settings, str(tiny_model(tmp_path / "m")))


def test_a_changed_base_is_caught_by_the_probes(settings, tmp_path):
    publish_tiny_reward_model(settings, "rm", lora=True)
    tiny_model(tmp_path / "base-llama", seed=1)
    with pytest.raises(ModelError, match="scores a probe"):
        served(settings, "rm")


def test_pickled_weights_are_refused(settings, tmp_path):
    from safetensors.torch import load_file

    folder = tiny_model(tmp_path / "m")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="safetensors"):
        tiny_network(settings, folder)


def test_adapters_on_one_base_share_its_weights_and_keep_their_own_scores(settings):
    names = [publish_tiny_reward_model(settings, f"rm{seed}", lora=True, seed=seed) for seed in (0, 1)]
    bases = SharedBases()
    first, second = (served(settings, name, bases=bases) for name in names)
    for scorer, name in zip((first, second), names, strict=True):
        torch.testing.assert_close(scores(scorer.network), scores(served(settings, name).network))
    assert not torch.allclose(scores(first.network), scores(second.network))
    sizes = storages(first.network)
    assert sum(sizes.get(address, 0) for address in storages(second.network)) > 0.85 * sum(sizes.values())
    del first, second, scorer
    gc.collect()
    assert not bases._bases


def test_a_label_is_picked_by_name_and_never_by_position(settings, tmp_path):
    scorer = served(settings, str(tiny_model(tmp_path / "m", "bert", labels=["NEG", "POS"])))
    assert scorer.label_index("POS") == 1
    with pytest.raises(InvalidInput, match="NEG, POS"):
        scorer.label_index(None)
    with pytest.raises(InvalidInput, match="Did you mean `POS`"):
        scorer.label_index("pos")


@pytest.mark.parametrize("quantization", ["4bit", "8bit"])
def test_a_quantised_base_trains_and_is_served_as_trained(settings, tmp_path, monkeypatch, quantization):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # such a CPU gets other kernels
    base = tiny_model(tmp_path / "m", hidden_size=64, intermediate_size=128)
    network = trained(settings, "rm", base, lora=LORA, quantization=quantization)
    assert network.model.model.layers[0].mlp.up_proj.base_layer.weight.dtype in (torch.uint8, torch.int8)
    network.logits(network.renderer.encode(PROMPT, REPLIES)).sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.parameters() if weight.requires_grad)
    torch.testing.assert_close(scores(served(settings, "rm").network), scores(network), atol=0.05, rtol=0)
