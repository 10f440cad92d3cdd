import json
import math

import numpy as np
import pytest
import torch

from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.drawing import draw
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.tokens import Tokens
from tests.support.ppo import stops_often
from tests.support.published import disturb
from tests.support.sampling import policy_at
from tests.support.tiny import FAMILIES, tiny_model

RECURRENT = {
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2},
    "lfm2": FAMILIES["llama"] | {"layer_types": ["conv", "full_attention"]},
}
UNEVEN = {
    "gemma4_text": FAMILIES["gemma3_text"]
    | {"global_head_dim": 16, "vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8}
}
PROMPTS = [Tokens(ids, len(ids)) for ids in [(1,), (1, 5, 2, 6), tuple(range(1, 24)), (1, 5, 2, 6), tuple(range(1, 9))]]


def generators(count):
    return [np.random.default_rng(seed) for seed in range(count)]


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral", "gemma2", "gemma3_text", "bloom", *RECURRENT, *UNEVEN])
def test_the_sampler_keeps_what_the_training_forward_computes(settings, tmp_path, monkeypatch, family):
    monkeypatch.setitem(FAMILIES, family, (FAMILIES | RECURRENT | UNEVEN)[family])
    lora = None if family in RECURRENT else {"r": 2}
    policy = policy_at(settings, stops_often(tmp_path / "model", family), lora=lora)
    disturb(policy)
    sampler = Sampler(policy, 14, temperature=0.7, token_budget=24, value_head=lambda hidden: hidden[:, 3])
    samples = sampler.sample(PROMPTS * 2, range(10))

    decoding = choose_decoding(policy)
    assert (decoding.way, decoding.fallback) == ("slots" if policy.packed else "plain", "")
    assert decoding.bytes_per_token == {"mamba": 0, "gpt2": 512, "bloom": 512, "lfm2": 128, "gemma4_text": 384}.get(
        family, 256
    )
    assert policy.packed or policy.plain_reason in decoding.message
    with torch.no_grad():
        expected = policy.reply_tokens([sample.text for sample in samples], temperature=0.7, entropy=True)
    assert len(set(expected.lengths)) > 2
    for name, values in {"log_probs": expected.log_probs, "entropy": expected.entropy}.items():
        torch.testing.assert_close(torch.cat([getattr(each, name) for each in samples]), values, atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.cat([each.values for each in samples]), expected.hidden[:, 3], atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", [{"packing": False}, {"gradient_checkpointing": True}, {"attention": "eager"}])
def test_a_reply_depends_only_on_its_prompt_and_seed(settings, tmp_path, model):
    folder = stops_often(tmp_path / "model")
    plain = Sampler(policy_at(settings, folder), 10)
    alone = [plain.sample([prompt], [seed])[0].text for seed, prompt in enumerate(PROMPTS)]
    for policy in (plain.policy, policy_at(settings, folder, **model)):
        for budget in (16, 2048):
            assert [each.text for each in Sampler(policy, 10, token_budget=budget).sample(PROMPTS, range(5))] == alone
    assert alone[1] != alone[3]


def test_a_reply_ends_at_its_first_stop_token_and_not_at_one_in_the_prompt(settings, tmp_path):
    policy = policy_at(settings, stops_often(tmp_path / "model"))
    samples = Sampler(policy, 3).sample([PROMPTS[1]] * 30, range(30))
    assert {sample.finished for sample in samples} == {True, False}
    for sample in samples:
        *body, last = sample.reply_ids
        assert not policy.renderer.stop_ids & set(body)
        assert sample.finished == (last in policy.renderer.stop_ids)
        assert sample.finished or len(sample.reply_ids) == 3


@pytest.mark.parametrize(("packing", "budget"), [(True, 2048), (True, 12), (False, 2048)])
def test_a_shared_prompt_is_read_once_and_finished_rows_cost_nothing(settings, tmp_path, packing, budget):
    policy = policy_at(settings, stops_often(tmp_path / "model"), packing=packing)
    policy.tokens_computed = 0
    samples = Sampler(policy, 20, token_budget=budget).sample([PROMPTS[2]] * 8, range(8))
    assert policy.tokens_computed == 23 + sum(len(sample.reply_ids) - 1 for sample in samples)


def test_a_small_budget_gives_several_chunks(settings, tmp_path):
    sampler = Sampler(policy_at(settings, tiny_model(tmp_path / "model")), 9, token_budget=8)
    assert [sorted(chunk) for chunk in sampler.chunks(PROMPTS, range(5))] == [[2], [1, 3, 4], [0]]


def test_a_shipped_generation_config_changes_nothing(settings, tmp_path):
    folder = tiny_model(tmp_path / "model")
    expected = Sampler(policy_at(settings, folder), 8).sample(PROMPTS, range(5))
    shipped = {"do_sample": True, "top_k": 1, "repetition_penalty": 2.0, "temperature": 0.1}
    (folder / "generation_config.json").write_text(json.dumps(shipped))
    samples = Sampler(policy_at(settings, folder), 8).sample(PROMPTS, range(5))
    assert [sample.text for sample in samples] == [sample.text for sample in expected]


def test_a_flat_distribution_is_not_cut_to_its_top_tokens():
    drawn = draw(torch.zeros(2000, 200), generators(2000))
    assert set(drawn.tokens.tolist()) == set(range(200))
    assert drawn.entropy[0].item() == pytest.approx(math.log(200))


@pytest.mark.parametrize("vocabulary", [512, 700])
def test_tokens_are_drawn_in_proportion_to_their_probability(vocabulary):
    shares = {0: 0.1, 255: 0.3, 256: 0.15, 300: 0.05, vocabulary - 1: 0.4}
    logits = torch.full((vocabulary,), -math.inf)
    logits[list(shares)] = torch.tensor(list(shares.values())).log() + 90
    tokens = draw(logits.repeat(5000, 1), generators(5000)).tokens
    assert {token: (tokens == token).float().mean().item() for token in tokens.unique().tolist()} == pytest.approx(
        shares, abs=0.02
    )


def test_sampler_policy_and_reference_share_the_temperature(settings, tmp_path):
    policy = policy_at(settings, tiny_model(tmp_path / "model"), lora={"r": 2})
    head = policy.model.lm_head = torch.nn.Linear(32, 259).requires_grad_(False)
    head.weight.zero_()
    head.bias.fill_(-1000)[[10, 11]] = torch.tensor([0, math.log(2)])

    samples = Sampler(policy, 10, temperature=0.5).sample([PROMPTS[0]] * 100, range(100))
    texts, tokens = [each.text for each in samples], torch.tensor([each.reply_ids for each in samples]).flatten()
    assert (tokens == 11).float().mean().item() == pytest.approx(0.8, abs=0.04)
    scored = policy.reply_tokens(texts, temperature=0.5).log_probs
    with policy.adapter_off():
        reference = policy.reply_tokens(texts, temperature=0.5).log_probs
    for log_probs in (torch.cat([each.log_probs for each in samples]), scored, reference):
        torch.testing.assert_close(log_probs.exp(), torch.where(tokens == 11, 0.8, 0.2))


def test_spare_rows_of_the_output_layer_are_scored_alike_and_decode_to_nothing(settings, tmp_path):
    policy = policy_at(settings, tiny_model(tmp_path / "model", vocab_size=600))
    (sample,) = Sampler(policy, 12).sample([PROMPTS[1]], [0])
    assert max(sample.reply_ids) >= len(policy.renderer.tokenizer)
    torch.testing.assert_close(sample.log_probs, policy.reply_tokens([sample.text]).log_probs, atol=1e-4, rtol=0)
    known = [token for token in sample.reply_ids if token < len(policy.renderer.tokenizer)]
    decode = policy.renderer.decode_reply
    assert decode(sample.prompt_ids, sample.reply_ids) == decode(sample.prompt_ids, known)
