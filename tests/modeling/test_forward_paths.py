"""The packed path against stock transformers, run on one text at a time."""

import string

import pytest
import torch
from safetensors.torch import load_file, save_file

from prefloop.errors import ModelError
from prefloop.modeling.forward.log_probs import FrozenHeadLogProbs, chunked_log_probs
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.rendering.tokens import Tokens
from tests.support.forward_paths import assert_same, forest, stock_twin
from tests.support.published import disturb, tiny_network
from tests.support.tiny import tiny_model, tiny_tokenizer

PACKED = ["llama", "qwen2", "qwen3", "mistral", "gemma3_text", "gpt2"]


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize(
    ("family", "attention"),
    [*((family, "auto") for family in (*PACKED, "gemma2", "bloom", "doge")), *((family, "sdpa") for family in PACKED)],
)
def test_scores_and_gradients_equal_the_plain_forward(settings, tmp_path, family, attention, lora):
    network = tiny_network(settings, tiny_model(tmp_path / "m", family), lora=lora, attention=attention).network
    disturb(network)
    assert network.packed == (family in PACKED), network.plain_reason
    texts, twin = forest(), stock_twin(network)
    stock = torch.cat([twin(torch.tensor([text.ids])).logits[0] for text in texts])
    assert_same(network, network.logits(texts)[:, 0], twin, stock)


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt2"])
def test_reply_log_probs_and_gradients_equal_the_plain_forward(settings, tmp_path, family, lora):
    policy = tiny_network(settings, tiny_model(tmp_path / "m", family), "policy", lora=lora).network
    disturb(policy)
    stock, twin = [], stock_twin(policy)
    for text in forest():
        ids = torch.tensor([text.ids])
        log_probs = (twin(ids).logits[0, :-1] / 0.7).log_softmax(-1).gather(1, ids[0, 1:, None])
        stock.append(log_probs[text.reply_start - 1 :, 0])
    assert_same(policy, policy.reply_tokens(forest(), temperature=0.7).log_probs, twin, torch.cat(stock))


def test_packing_computes_each_shared_token_once(settings, tmp_path):
    network = tiny_network(settings, tiny_model(tmp_path / "m")).network
    network.tokens_computed = 0
    network.logits([Tokens((1, *range(10, 110), reply, 2), 101) for reply in range(200, 204)])
    assert network.tokens_computed == 101 + 4 * 2


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_last_mlp_computes_only_the_positions_that_are_read(settings, tmp_path, checkpointing):
    network = tiny_network(settings, tiny_model(tmp_path / "m"), gradient_checkpointing=checkpointing).network
    positions = []
    projection = network.model.model.layers[-1].mlp.up_proj
    projection.register_forward_pre_hook(lambda _, inputs: positions.append(inputs[0].shape[-2]))
    network.logits([Tokens((1, *range(10, 110), reply, 2), 101) for reply in range(200, 204)]).sum().backward()
    assert positions == [4] * (1 + checkpointing)


def test_soft_capping_falls_back_and_says_why(settings, tmp_path):
    assert "soft-capped" in tiny_network(settings, tiny_model(tmp_path / "m", "gemma2")).network.plain_reason


def test_the_probe_catches_a_model_that_ignores_the_packing(settings, tmp_path):
    from prefloop.modeling.loading.path_check import choose_path

    network = tiny_network(settings, tiny_model(tmp_path / "m"), packing=False).network
    # A short convolution over the sequence, as hybrid models have, leaks from one packed text into the next.
    network.model.model.layers[0].mlp.register_forward_hook(
        lambda module, inputs, output: output + torch.nn.functional.pad(output, (0, 0, 1, -1))
    )
    choose_path(network)
    assert not network.packed
    assert "probe" in network.plain_reason
    assert "results differ" in network.fallbacks[0]


@pytest.mark.parametrize("packing", [True, False])
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_a_score_does_not_depend_on_its_neighbours(settings, tmp_path, family, packing):
    network = tiny_network(settings, tiny_model(tmp_path / "m", family), packing=packing).network
    network.padding = "one_batch"
    (short,), (long,) = network.renderer.encode("Hi", ["there"]), network.renderer.encode("Hi" * 40, ["there" * 64])
    assert len(long.ids) >= 40 * len(short.ids)
    alone = network.logits([short])[0]
    torch.testing.assert_close(network.logits([short, long])[0], alone, atol=1e-5, rtol=0)
    torch.testing.assert_close(network.logits([long, short])[1], alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("packing", [True, False])
def test_a_text_is_read_at_its_true_end_when_pad_is_eos(settings, tmp_path, packing):
    network = tiny_network(settings, tiny_model(tmp_path / "m", pad_is_eos=True), packing=packing).network
    (spelt_out,) = network.renderer.encode("Q", ["a</s>b"])
    assert spelt_out.ids.count(2) == 2
    texts = [Tokens((1, 5, 2, 6, 2), 2), spelt_out]
    for text, score in zip(texts, network.logits(texts), strict=True):
        hidden = network.model.model(torch.tensor([text.ids])).last_hidden_state
        torch.testing.assert_close(score, network.model.score(hidden[0, len(text.ids) - 1]))


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_the_head_of_a_bfloat16_model_tells_close_scores_apart(settings, tmp_path, family):
    network = tiny_network(settings, tiny_model(tmp_path / "m", family), dtype="bfloat16", lora={"r": 2}).network
    assert next(network.parameters()).dtype == torch.bfloat16
    assert {weight.dtype for weight in network.parameters() if weight.requires_grad} == {torch.float32}
    head = network.model.score if family == "llama" else network.model.classifier
    texts = network.renderer.encode("Q", ["yes"])
    inputs = []
    head.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    with torch.no_grad():
        network.logits(texts)
        # In a random head the terms can all but cancel, and scaling it up would magnify their rounding.
        head.weight.copy_(inputs[0].sign())
        head.weight *= 20.01 / network.logits(texts).item()
        first = network.logits(texts).item()
        head.weight *= 20.05 / 20.01
        assert (first, network.logits(texts).item()) == pytest.approx((20.01, 20.05), abs=1e-3)


def test_chunked_log_probs_entropy_and_gradients_equal_plain_ones():
    torch.manual_seed(0)
    head, hidden, targets = (
        torch.nn.Linear(8, 50, bias=False),
        torch.randn(23, 8, requires_grad=True),
        torch.randint(50, (23,)),
    )
    plain = torch.distributions.Categorical(logits=head(hidden) / 0.5)
    expected = plain.log_prob(targets), plain.entropy()
    actual = chunked_log_probs(lambda states: head(states) / 0.5, hidden, targets, rows=5, entropy=True)[:2]
    torch.testing.assert_close(actual, expected)

    def slopes(values, inputs):
        return torch.autograd.grad((values * torch.arange(23)).sum(), inputs, retain_graph=True)

    both = [hidden, head.weight]
    torch.testing.assert_close(slopes(sum(actual), both), slopes(sum(expected), both), atol=1e-4, rtol=1e-4)
    frozen = FrozenHeadLogProbs.apply(hidden, head.weight.detach(), targets, 0.5, 5)[0]
    torch.testing.assert_close(frozen, expected[0])
    torch.testing.assert_close(slopes(frozen, hidden), slopes(expected[0], hidden), atol=1e-4, rtol=1e-4)


def test_an_encoder_that_reads_its_padding_gets_none_and_is_refused_under_fsdp(settings, tmp_path):
    network = tiny_network(settings, tiny_model(tmp_path / "m", "bert")).network
    network.model.base_model.embeddings.register_forward_hook(lambda _, ids, states: states + states.sum(1, True))
    choose_path(network)
    assert network.padding == "none"

    network.padding = "one_batch"  # as sharding leaves it
    with pytest.raises(ModelError, match=r"reads its padding.*Use ddp"):
        choose_path(network)


def test_loading_a_model_turns_cudnns_attention_off(settings, tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(True)
    tiny_network(settings, tiny_model(tmp_path / "m"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_the_checks_at_load_leave_out_tokens_that_a_model_has_hardly_seen(settings, tmp_path):
    folder = tiny_model(tmp_path / "model", tie_word_embeddings=False)
    weights, tokenizer = load_file(folder / "model.safetensors"), tiny_tokenizer()
    common = tokenizer(string.ascii_letters + " ," + tokenizer.pad_token)["input_ids"]
    weights["model.embed_tokens.weight"][[each for each in range(len(tokenizer)) if each not in common]] = torch.nan
    save_file(weights, folder / "model.safetensors")

    policy = tiny_network(settings, folder, "policy").network

    assert policy.packed and choose_decoding(policy).way == "slots"
