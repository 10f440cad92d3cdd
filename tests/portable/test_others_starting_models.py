"""Training starts from exactly what stock transformers loads, and what it publishes loads there again."""

import json

import peft
import pytest
import torch
import transformers

from prefloop.errors import ModelError, Unavailable
from prefloop.modeling.export import export_model
from prefloop.modeling.loading.inference import LoadOptions, load_policy, load_reward_model
from prefloop.rendering.loading import load_renderer
from prefloop.storage.sources import folder_source, resolve_model
from prefloop_worker.failures import describe_failure
from tests.support import foreign
from tests.support.datasets import store_rows
from tests.support.foreign import NEW_IDS
from tests.support.published import register, tiny_network
from tests.support.stock import assert_agree, load_by_card, own_outputs, stock_outputs
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows, train

LORA = {"r": 2}
full_and_lora = pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])


def assert_leaves_whole(api, client, tmp_path, base, kind="policy", **model):
    """Trained from `base`, it gives the trainer's outputs when loaded again, downloaded and exported."""
    expected = own_outputs(register(api.store, "tuned", base, kind, **model))
    settings = api.store.settings
    source, load = resolve_model("tuned", settings), load_policy if kind == "policy" else load_reward_model
    assert_agree(own_outputs(load(source, load_renderer(source, settings), settings, LoadOptions())), expected)
    export_model(source, settings, tmp_path / "exported")
    folders = [client.download_model("tuned", tmp_path / "downloaded"), tmp_path / "exported"]
    for folder in folders:
        assert_agree(stock_outputs(*load_by_card(folder)), expected)
    return folders


def assert_starts_as_in_peft(settings, folder, kind="policy", **model):
    """Both as it is served, and as a job starts from it."""
    if kind == "policy":
        stock, load = peft.AutoPeftModelForCausalLM.from_pretrained(folder), load_policy
    else:
        stock, load = (
            peft.AutoPeftModelForSequenceClassification.from_pretrained(folder, num_labels=1),
            load_reward_model,
        )
    expected = stock_outputs(stock, transformers.AutoTokenizer.from_pretrained(folder))
    source = folder_source(folder)
    assert_agree(expected, own_outputs(load(source, load_renderer(source, settings), settings, LoadOptions())))
    assert_agree(expected, own_outputs(tiny_network(settings, folder, kind, **model).network))


@full_and_lora
@pytest.mark.parametrize("layout", ["adapter", "adapter beside its base", "rslora", "saved modules"])
def test_a_policy_starts_from_an_adapter(api, client, settings, tmp_path, layout, lora):
    base = tiny_model(tmp_path / "m", chat=True)
    options = {
        "rslora": {"use_rslora": True, "rank_pattern": {"v_proj": 3}},
        "saved modules": {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]},
    }
    if layout == "adapter beside its base":
        folder = foreign.base_plus_adapter(tmp_path / "start", base)
    else:
        folder = foreign.peft_adapter(tmp_path / "start", base, **options.get(layout, {}))
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = stock_outputs(stock, transformers.AutoTokenizer.from_pretrained(folder))
    assert_agree(expected, own_outputs(tiny_network(settings, folder, "policy", lora=lora).network))
    assert_leaves_whole(api, client, tmp_path, folder, lora=lora)


@full_and_lora
def test_a_reward_model_starts_from_an_adapter_with_its_head(api, client, settings, tmp_path, lora):
    folder = foreign.peft_adapter(tmp_path / "start", tiny_model(tmp_path / "m", chat=True), classifier=True)
    stock = peft.AutoPeftModelForSequenceClassification.from_pretrained(folder, num_labels=1)
    expected = stock_outputs(stock, transformers.AutoTokenizer.from_pretrained(folder))
    assert_agree(expected, own_outputs(tiny_network(settings, folder, lora=lora).network))
    assert_leaves_whole(api, client, tmp_path, folder, "reward_model", lora=lora)


RESIZED = {
    "saved": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "saved inputs": {"modules_to_save": ["embed_tokens"]},
    "saved and kept tied": {"modules_to_save": ["embed_tokens", "lm_head"], "ensure_weight_tying": True},
    "tokens": {"trainable_token_indices": NEW_IDS},
    "tokens of both": {"trainable_token_indices": {"embed_tokens": NEW_IDS, "lm_head": NEW_IDS}},
    "output tokens": {"trainable_token_indices": {"lm_head": NEW_IDS}},
}


@full_and_lora
@pytest.mark.parametrize(("layout", "tied"), [*((each, True) for each in RESIZED), ("saved", False), ("tokens", False)])
def test_a_policy_starts_from_an_adapter_with_new_tokens(api, client, settings, tmp_path, layout, tied, lora):
    base = tiny_model(tmp_path / "m", chat=True, tie_word_embeddings=tied)
    folder = foreign.peft_adapter(tmp_path / "start", base, rows=261, **RESIZED[layout])
    assert_starts_as_in_peft(settings, folder, lora=lora)
    assert_leaves_whole(api, client, tmp_path, folder, lora=lora)


@pytest.mark.parametrize("pad_is_eos", [False, True], ids=["own pad", "pads with eos"])
@pytest.mark.parametrize("layout", ["saved", "tokens"])
def test_a_reward_model_starts_from_a_policys_adapter_with_new_tokens(api, client, tmp_path, layout, pad_is_eos):
    base = tiny_model(tmp_path / "m", chat=True, tie_word_embeddings=True, pad_is_eos=pad_is_eos)
    folder = foreign.peft_adapter(tmp_path / "start", base, rows=261, **RESIZED[layout])
    assert_leaves_whole(api, client, tmp_path, folder, "reward_model", lora=LORA)


def test_an_adapter_trains_other_tokens_in_each_of_two_tied_layers(api, client, settings, tmp_path):
    base = tiny_model(tmp_path / "m", chat=True, tie_word_embeddings=True)
    folder = foreign.peft_adapter(
        tmp_path / "start", base, trainable_token_indices={"embed_tokens": [1], "lm_head": [2]}
    )
    assert_starts_as_in_peft(settings, folder, lora=LORA)
    assert_leaves_whole(api, client, tmp_path, folder, lora=LORA)


def test_lora_adds_no_tokens_to_a_version_that_carries_whole_embeddings(api, tmp_path):
    folder = foreign.peft_adapter(tmp_path / "start", tiny_model(tmp_path / "m", chat=True), rows=261)
    register(api.store, "tuned", folder, "policy", lora=LORA)
    with pytest.raises(ModelError, match="replaces the embeddings"):
        tiny_network(api.store.settings, "tuned", "policy", lora=LORA, format="chatml")


def test_an_adapter_with_more_rows_than_tokens_is_tuned_only_fully(api, client, settings, tmp_path):
    folder = foreign.peft_adapter(tmp_path / "start", tiny_model(tmp_path / "m", chat=True), rows=264)
    with pytest.raises(ModelError, match="264 embedding rows for 261 tokens"):
        tiny_network(settings, folder, "policy", lora=LORA)
    assert_leaves_whole(api, client, tmp_path, folder)


@pytest.mark.parametrize("bias", ["all", "lora_only"])
@pytest.mark.parametrize(
    ("family", "kind", "targets"), [("qwen2", "policy", ["q_proj"]), ("bert", "reward_model", ["query", "dense"])]
)
def test_lora_keeps_the_biases_that_an_adapter_trained(api, client, settings, tmp_path, family, kind, targets, bias):
    base = tiny_model(tmp_path / "m", family, chat=kind == "policy")
    folder = foreign.peft_adapter(
        tmp_path / "start", base, classifier=kind != "policy", bias=bias, target_modules=targets
    )
    assert_starts_as_in_peft(settings, folder, kind, lora=LORA)
    register(api.store, "between", folder, kind, lora=LORA | {"targets": targets[:1]})
    assert_leaves_whole(api, client, tmp_path, "between", kind, lora=LORA)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["query", "dense"]},
        {"target_modules": ["dense"], "exclude_modules": ["intermediate.dense"], "bias": "all"},
        {"target_modules": ".*dense", "exclude_modules": ".*intermediate.*"},
    ],
    ids=["names", "excluded names", "patterns"],
)
def test_a_target_that_also_names_a_layer_of_the_head_leaves_that_alone(api, client, settings, tmp_path, options):
    base = foreign.roberta_classifier(tmp_path / "m")
    folder = foreign.peft_adapter(tmp_path / "start", base, classifier=True, **options)
    assert_starts_as_in_peft(settings, folder, "reward_model", lora=LORA)
    assert_leaves_whole(api, client, tmp_path, folder, "reward_model", lora=LORA)


@full_and_lora
@pytest.mark.parametrize("style", ["score", "value_head", "file"])
def test_a_reward_model_starts_from_another_trainers_head(api, client, settings, tmp_path, style, lora):
    if style == "file":
        head, _ = foreign.add_value_head(tiny_model(tmp_path / "m", chat=True))
    else:
        head = foreign.openrlhf_reward_model(tmp_path / "m", style)
    torch.testing.assert_close(tiny_network(settings, tmp_path / "m", lora=lora).network.model.score.weight.data, head)
    assert_leaves_whole(api, client, tmp_path, tmp_path / "m", "reward_model", lora=lora)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_dora": True}, "is not plain LoRA"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "adapts the embeddings"),
        ({"modules_to_save": ["up_proj"]}, "replaces whole layers"),
    ],
    ids=str,
)
def test_an_adapter_that_cannot_be_joined_is_tuned_only_fully(settings, tmp_path, options, cause):
    folder = foreign.peft_adapter(tmp_path / "start", tiny_model(tmp_path / "m", chat=True), **options)
    with pytest.raises(ModelError, match=cause):
        tiny_network(settings, folder, "policy", lora=LORA)
    stock = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
    expected = stock_outputs(stock, transformers.AutoTokenizer.from_pretrained(folder))
    assert_agree(expected, own_outputs(tiny_network(settings, folder, "policy").network))


@full_and_lora
def test_an_adapter_that_repeats_layers_is_not_trained_further(settings, tmp_path, lora):
    folder = foreign.peft_adapter(tmp_path / "start", tiny_model(tmp_path / "m"), layer_replication=[[0, 2], [1, 2]])
    with pytest.raises(ModelError, match=r"`layer_replication`.* start from its base") as raised:
        tiny_network(settings, folder, "policy", lora=lora)
    assert raised.value.param == "model.base"


@full_and_lora
def test_two_matrices_under_a_claimed_tie_both_survive_new_tokens(api, client, settings, tmp_path, lora):
    folder = tiny_model(tmp_path / "m", chat=True, tie_word_embeddings=False)
    foreign.edit_json(folder / "config.json", tie_word_embeddings=True)
    ids = torch.arange(3, 40)[None]
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids).logits
    start = tiny_network(settings, folder, "policy", lora=lora, format="chatml").network.model(ids).logits
    assert start.shape[-1] > expected.shape[-1]
    torch.testing.assert_close(start[..., : expected.shape[-1]], expected, atol=1e-5, rtol=0)
    assert_leaves_whole(api, client, tmp_path, folder, lora=lora, format="chatml")


@full_and_lora
def test_a_temperature_without_sampling_is_kept(api, client, tmp_path, lora):
    folder = tiny_model(tmp_path / "m", chat=True)
    foreign.edit_json(folder / "generation_config.json", temperature=0.9, top_p=0.6)
    _, exported = assert_leaves_whole(api, client, tmp_path, folder, lora=lora)
    assert json.loads((exported / "generation_config.json").read_text())["temperature"] == 0.9


@pytest.mark.parametrize("kind", ["policy", "reward_model"])
@full_and_lora
def test_a_model_that_reads_images_keeps_its_processor(api, client, tmp_path, lora, kind):
    base = foreign.vision_model(tmp_path / "m")
    for folder in assert_leaves_whole(api, client, tmp_path, base, kind, lora=lora):
        assert (folder / "preprocessor_config.json").read_text() == (base / "preprocessor_config.json").read_text()


def test_a_job_is_tried_again_if_the_hub_fails_to_send_its_weights(settings, hub, tmp_path):
    hub.add("o/base", tiny_model(tmp_path / "m"))
    data = {"train": store_rows(settings, pair_rows())}
    spec = {"kind": "reward_model", "model": {"base": "o/base"}, "data": data, "train": {"max_steps": 1}}
    hub.outages["/model.safetensors"] = 1000
    with pytest.raises(Unavailable, match="the hub answered 503") as raised:
        train(settings, spec)
    assert describe_failure(raised.value).transient
    hub.outages.clear()
    assert train(settings, spec).model().is_dir()
