"""Each option of the `model` section has its effect."""

import json

import pytest
import torch

from prefloop.errors import ModelError
from prefloop.storage.manifest import read_manifest
from tests.support.published import tiny_network
from tests.support.tiny import tiny_model, tiny_tokenizer
from tests.support.training import attempt, train


def trainable(network):
    return {name.removeprefix("model.") for name, weight in network.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_gradient_checkpointing_saves_activations_and_changes_no_weight(settings, tmp_path, rm_spec, family):
    model = {"base": str(tiny_model(tmp_path / family, family)), "lora": {"r": 2}}
    weights, saved = [], []
    for on in (False, True):
        job, sizes = attempt(settings, rm_spec(model=model | {"gradient_checkpointing": on})), []

        def count(tensor, job=job, sizes=sizes):
            sizes.append(tensor.numel() if job.of("progress") else 0)  # loading compares gradients too
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            weights.append(job.run().weights())
        saved.append(sum(sizes))
    torch.testing.assert_close(weights[1], weights[0], atol=1e-6, rtol=0)
    assert all(weight.abs().max() > 0 for name, weight in weights[1].items() if "lora_B" in name)
    assert saved[1] < saved[0] / 2


@pytest.mark.parametrize("kind", ["reward_model", "policy"])
def test_only_the_last_layers_train(settings, tmp_path, kind):
    base = tiny_model(tmp_path / "m", tie_word_embeddings=False)
    names = trainable(tiny_network(settings, base, kind, train_last_layers=1).network)
    head = "score.weight" if kind == "reward_model" else "lm_head.weight"
    assert {name for name in names if not name.startswith("model.layers.1.")} == {"model.norm.weight", head}
    adapted = trainable(tiny_network(settings, base, kind, train_last_layers=1, lora={}).network) - {"score.weight"}
    assert adapted
    assert all(name.startswith("model.layers.1.") and "lora_" in name for name in adapted)
    with pytest.raises(ModelError, match="only 2 layers"):
        tiny_network(settings, base, kind, train_last_layers=3)


def test_lora_targets_and_rslora(settings, tmp_path):
    base = tiny_model(tmp_path / "m")
    network = tiny_network(
        settings, base, "policy", lora={"r": 4, "alpha": 8, "targets": ["q_proj"], "rslora": True}
    ).network
    assert {name.split(".")[4] for name in trainable(network)} == {"q_proj"}
    assert network.model.model.layers[0].self_attn.q_proj.scaling == {"default": 4}
    with pytest.raises(ModelError, match="Did you mean `q_proj`"):
        tiny_network(settings, base, lora={"targets": ["qproj"]})


def test_a_formats_tokens_train_even_where_the_base_had_reserved_them(settings, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.save_pretrained(tiny_model(tmp_path / "m", vocab_size=len(tokenizer)))
    policy = tiny_network(settings, tmp_path / "m", "policy", lora={}, format="chatml").network
    assert not policy.renderer.new_token_ids
    assert {len(weight) for name, weight in policy.named_parameters() if "trainable_tokens" in name} == {2}


def test_lora_dropout_acts_in_training_alone(settings, tmp_path):
    from tests.support.published import disturb

    network = tiny_network(settings, tiny_model(tmp_path / "m", attention_dropout=0.5), lora={"dropout": 0.5}).network
    disturb(network)
    texts = network.renderer.encode("Q", ["yes"])
    assert network.logits(texts) != network.logits(texts)
    with torch.no_grad():
        assert network.logits(texts) == network.logits(texts)


def test_the_heads_initial_scale(settings, tmp_path):
    base = tiny_model(tmp_path / "m")
    whole, tenth = (
        tiny_network(settings, base, head_init_scale=scale).network.model.score.weight for scale in (1, 0.1)
    )
    torch.testing.assert_close(tenth, whole / 10)
    assert whole.std().item() == pytest.approx(33**-0.5, rel=0.4)


def test_a_separate_tokenizer_and_added_tokens_are_saved_with_the_model(settings, tmp_path, rm_spec):
    import transformers

    tiny_model(tmp_path / "other", chat=True)
    job = train(settings, rm_spec(model={"tokenizer": str(tmp_path / "other"), "added_tokens": ["good"]}))
    assert read_manifest(job.model()).text_format.mode == "chat"
    size = len(tiny_tokenizer())
    assert transformers.AutoTokenizer.from_pretrained(job.model()).convert_tokens_to_ids("good") == size
    assert json.loads((job.model() / "config.json").read_text())["vocab_size"] == size + 1


@pytest.mark.parametrize("option", [{"attention": "eager"}, {"packing": False}])
def test_the_plain_path_can_be_asked_for_and_gives_the_same_losses(settings, rm_spec, option):
    plain, packed = train(settings, rm_spec(model=option)), train(settings, rm_spec())
    assert plain.events("forward_path")[0].data == {"path": "plain", "attention": None}
    assert plain.curve("train/loss") == pytest.approx(packed.curve("train/loss"), abs=1e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="shows what happens without a GPU")
def test_accelerator_options_fall_back_with_a_warning(settings, rm_spec):
    job = train(settings, rm_spec(model={"liger": True, "attention": "flash_attention_2"}))
    flash, liger = job.events("option_unavailable")
    assert "FlashAttention" in flash.message
    assert "Liger" in liger.message
    assert job.events("forward_path")[0].data == {"path": "packed", "attention": "sdpa"}


@pytest.mark.parametrize("lora", [None, {}], ids=["full", "lora"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_follows_float32_closely_but_not_exactly(settings, rm_spec, dtype, lora):
    half, full = (train(settings, rm_spec(model={"dtype": name, "lora": lora})) for name in (dtype, "float32"))
    assert 0 < abs(half.curve("train/loss")[1] - full.curve("train/loss")[1]) < 0.05
    assert {weight.dtype for weight in half.weights().values()} == {torch.float32}
