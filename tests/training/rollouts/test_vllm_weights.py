"""What is written for vLLM, read back by stock transformers, and how an update is proved."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from prefloop.errors import TrainingError
from prefloop_worker.training.rollouts.vllm.export import round_unbiased, write_model
from prefloop_worker.training.rollouts.vllm.probes import Reading, Readings, probe_texts
from tests.support.ppo import ppo_spec
from tests.support.published import disturb
from tests.support.tiny import tiny_model
from tests.support.training import attempt


@pytest.mark.parametrize(
    ("family", "config", "model", "tolerance"),
    [
        ("gpt2", {}, {"lora": {"r": 2, "rslora": True}}, 1e-4),
        ("llama", {"tie_word_embeddings": True}, {"format": "chatml"}, 1e-4),
        ("qwen2", {"tie_word_embeddings": False}, {"added_tokens": ["<new>"]}, 1e-4),
        ("mixtral", {"num_local_experts": 2}, {"lora": None}, 1e-4),
        ("llama", {}, {"quantization": "4bit"}, 1e-4),
        ("llama", {}, {"quantization": "8bit"}, 0.1),  # the trainer also quantises each layer's input
    ],
)
def test_full_weights_compute_as_the_policy_with_its_adapter_or_without(
    settings, tmp_path, family, config, model, tolerance
):
    base = tiny_model(tmp_path / "model", family, **config)
    ppo = attempt(settings, ppo_spec(settings, model={"base": str(base)} | model)).objective()
    policy, text = ppo.network, probe_texts(ppo.network.renderer)[0]
    text = type(text)((*text.ids, len(policy.renderer.tokenizer) - 1, 5), 1)
    disturb(policy)
    expected = {True: policy.reply_tokens([text]).log_probs}
    if policy.adapter:
        expected[False] = ppo.reference.log_probs(ppo.context, [text])[0]
        assert not torch.allclose(expected[True], expected[False], atol=tolerance)
    for merged, log_probs in expected.items():
        write_model(ppo.context, policy, base, tmp_path / str(merged), merged=merged)
        stock, found = AutoModelForCausalLM.from_pretrained(tmp_path / str(merged), output_loading_info=True)
        ids = torch.tensor(text.ids)
        computed = stock(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        assert not any(found.values()) and not getattr(stock, "is_quantized", False)
        torch.testing.assert_close(computed, log_probs, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("change", [0, 5e-6, -5e-6])
def test_a_merged_change_below_the_last_digit_survives_on_average(dtype, change):
    weight = torch.full((200_000,), 0.05).to(dtype)
    exact = weight.float() + change
    assert exact.to(dtype).equal(weight)
    assert (round_unbiased(exact, dtype).double() - weight.double()).mean() == pytest.approx(change, rel=0.1)


def reading(label, trainer, engine, noise=0):
    answers = ([[each + shift] for each in engine] for shift in (0, noise))
    return Reading(label, [torch.tensor([each]) for each in trainer], *answers)


def test_an_answer_that_stands_still_is_stale_only_if_the_trainer_has_moved_on_every_text():
    readings = Readings()
    readings.add(reading("first", [-1.0, -2.0], [-1.03, -2.02]))
    readings.add(reading("warm-up", [-1.0, -2.0], [-1.03, -2.02]))
    readings.add(reading("one rounding", [-1.0, -2.01], [-1.03, -2.02]))
    readings.add(reading("second", [-1.001, -2.001], [-1.02, -2.02]))
    with pytest.raises(TrainingError, match="accepted third, and still computes as with one rounding") as raised:
        readings.add(reading("third", [-1.002, -2.002], [-1.03, -2.02]))
    assert raised.value.code == "stale_weights"


def test_a_noisy_answer_is_stale_once_the_trainer_has_moved_far_beyond_the_noise():
    readings = Readings()
    readings.add(reading("first", [-1.0, -2.0], [-1.03, -2.02], 0.01))
    readings.add(reading("within the noise", [-1.02, -2.02], [-1.02, -2.03], 0.01))
    readings.add(reading("followed", [-1.2, -2.2], [-1.22, -2.21], 0.01))
    with pytest.raises(TrainingError, match="accepted last, and still computes as with followed"):
        readings.add(reading("last", [-1.4, -2.4], [-1.21, -2.22], 0.01))


def test_an_answer_that_moves_and_falls_behind_has_only_some_of_the_weights():
    readings = Readings()
    readings.add(reading("first", [-1.0, -2.0], [-1.00001, -2.00001]))
    readings.add(reading("second", [-1.1, -2.1], [-1.102, -2.102]))
    with pytest.raises(TrainingError, match=r"With third, .* has taken only some of the weights"):
        readings.add(reading("third", [-1.2, -2.2], [-1.18, -2.18]))


@pytest.mark.parametrize("answer", [-5.0, float("nan")])
def test_another_model_is_refused_at_once(answer):
    with pytest.raises(TrainingError, match="does not compute the same model"):
        Readings().add(reading("first", [-1.0, -2.0], [-1.0, answer]))
