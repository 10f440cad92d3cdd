"""Model families that are built unlike Llama and BERT."""

import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module

from prefloop.errors import ModelError
from prefloop.modeling.precision import keep_in_float32
from prefloop.modeling.scorer import load_scorer
from prefloop.storage.sources import resolve_model
from tests.support.published import disturb, publish, tiny_network
from tests.support.tiny import FAMILIES, tiny_model, tiny_tokenizer

TOKENS = {"vocab_size": 259, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
LAYERS = FAMILIES["bert"]
DECODERS = {
    "gemma3": {
        "text_config": FAMILIES["gemma3_text"] | TOKENS,
        "vision_config": LAYERS | {"image_size": 16, "patch_size": 8},
        "mm_tokens_per_image": 4,
    },
    "opt": TOKENS | LAYERS | {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "qwen3_moe": TOKENS | FAMILIES["llama"] | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
ENCODERS = {
    "bart": TOKENS
    | {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
    "t5": TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    "modernbert": TOKENS | LAYERS | {"cls_token_id": 1, "sep_token_id": 2},
    "deberta-v2": TOKENS | LAYERS | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
}
LORA = {"r": 2}


@pytest.fixture
def folder_of(tmp_path):
    def save(family):
        auto = transformers.AutoModelForCausalLM if family in DECODERS else transformers.AutoModel
        auto = transformers.AutoModelForMaskedLM if family == "modernbert" else auto
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **(DECODERS | ENCODERS)[family])
        auto.from_config(config).save_pretrained(tmp_path / family)
        tokenizer = tiny_tokenizer(encoder=family in ENCODERS)
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
        tokenizer.save_pretrained(tmp_path / family)
        return tmp_path / family

    return save


def scores(network):
    return network.logits(network.renderer.encode("Is it? ", ["Yes.", "No, it is not."]))[:, 0]


def trainable(network):
    return {name: weight for name, weight in network.model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_encoder_decoder_scores_texts_that_differ_in_their_number_of_eos_tokens(settings, folder_of, family):
    network = tiny_network(settings, folder_of(family)).network
    texts = [*network.renderer.encode("Q", ["yes", "a</s>b"]), *network.renderer.encode("", ["no prompt"])]
    assert [text.ids.count(2) for text in texts] == [2, 3, 1]
    stock = torch.cat([network.model(torch.tensor([text.ids])).logits for text in texts])
    torch.testing.assert_close(network.logits(texts), stock, atol=1e-5, rtol=0)


def test_an_encoder_decoder_refuses_new_tokens_that_lora_would_not_train(settings, folder_of):
    with pytest.raises(ModelError, match=r"model\.added_tokens"):
        tiny_network(settings, folder_of("t5"), lora=LORA, added_tokens=["Yes"])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", {"dtype": "float16", "lora": LORA}),  # transformers keeps some of its layers in float32
        ("modernbert", {"quantization": "4bit", "lora": LORA}),  # its head has a layer of an unusual name
        ("gemma3", {"lora": LORA, "added_tokens": ["Yes"]}),  # it has a vision tower, which no text reaches
        ("qwen3_moe", {"dtype": "bfloat16"}),
        ("deberta-v2", {"dtype": "bfloat16"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_trainable_weight_gets_a_gradient_and_is_served(settings, folder_of, family, options):
    start = tiny_network(settings, folder_of(family), **options)
    disturb(start.network)
    expected = scores(start.network)
    expected.sum().backward()
    assert not [name for name, weight in trainable(start.network).items() if weight.grad is None]
    source = resolve_model(publish(settings, "rm", start), settings)
    served = load_scorer(source, settings, dtype=source.manifest.dtype).network
    torch.testing.assert_close(scores(served), expected, atol=0.05 if "dtype" in options else 1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["reward_model", "policy"])
@pytest.mark.parametrize(("family", "norm"), [("gemma3", "language_model.norm"), ("opt", "decoder.final_layer_norm")])
def test_the_final_norm_of_a_nested_model_trains_with_its_last_layers(settings, folder_of, family, norm, kind):
    network = tiny_network(settings, folder_of(family), kind, train_last_layers=1).network
    assert network.packed
    assert f"model.{norm}.weight" in trainable(network)


def test_a_sliding_window_that_the_model_ignores_changes_no_score(settings, tmp_path):
    network = tiny_network(settings, tiny_model(tmp_path / "m", "llama", sliding_window=16)).network
    (text,) = network.renderer.encode("A question that is longer than the window? ", ["Yes."])
    torch.testing.assert_close(network.logits([text]), network.model(torch.tensor([text.ids]), use_cache=False).logits)


def test_a_model_that_starts_from_a_two_label_classifier_loads_again(settings, tmp_path):
    base = tiny_model(tmp_path / "m", "bert", labels=["NEG", "POS"], problem_type="single_label_classification")
    start = tiny_network(settings, base)
    served = load_scorer(resolve_model(publish(settings, "rm", start), settings), settings)
    torch.testing.assert_close(scores(served.network), scores(start.network))


def test_the_head_of_a_model_that_spans_devices_stays_in_float32():
    head = add_hook_to_module(torch.nn.Linear(1, 1, bias=False), AlignDevicesHook("cpu"))  # as a device map does
    torch.nn.init.ones_(head.weight)
    keep_in_float32(head)
    with torch.autocast("cpu", torch.bfloat16):
        assert head(torch.tensor([[20.01], [20.05]]))[:, 0].tolist() == pytest.approx([20.01, 20.05])
