"""Decoding on the pretend GPU, whose graphs replay the captured operators and run no Python."""

import pytest
import torch

from prefloop.modeling.loading.inference import LoadOptions, load_policy
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.requests import Request
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.modeling.sampling.scheduler import Scheduler
from prefloop.rendering.loading import load_renderer
from prefloop.storage.sources import resolve_model
from tests.support.ppo import stops_often
from tests.support.pretend_gpu import PretendGpu, PretendGraph
from tests.support.published import disturb, publish, tiny_network
from tests.support.sampling import finish, prompt_of
from tests.support.tiny import tiny_model

PROMPTS = [prompt_of(*range(1, length)) for length in (30, 30, 30, 22, 9, 9, 4, 2)]


def load(settings, name, dtype="float32"):
    source = resolve_model(str(name), settings)
    return load_policy(source, load_renderer(source, settings), settings, LoadOptions(dtype=dtype))


def assert_same(samples, expected):
    assert [each.text for each in samples] == [each.text for each in expected]
    for ours, theirs in zip(samples, expected, strict=True):
        torch.testing.assert_close(ours.log_probs, theirs.log_probs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "family", ["llama", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gpt2", "gemma2"))]
)
def test_replayed_steps_give_the_eager_replies(settings, family):
    base = tiny_model(settings.model_dirs[0] / "base", family, initializer_range=0.2, eos_token_id=[*range(240, 259)])
    start = tiny_network(settings, base, "policy", lora={"r": 2})
    disturb(start.network)
    expected = Sampler(start.network, 24).sample(PROMPTS, range(8))
    name = publish(settings, "bot", start)

    with PretendGpu() as gpu:
        policy = load(settings, name)
        assert choose_decoding(policy).way == "graph"
        gpu.graphs.clear()
        samples = Sampler(policy, 24, token_budget=16).sample(PROMPTS, range(8))

    assert_same(samples, expected)
    assert len({len(each.reply_ids) for each in samples}) > 3
    assert gpu.graphs["replayed"] > 10 * gpu.graphs["captured"] > 0


def test_the_host_waits_once_in_16_tokens_and_launches_only_the_draw(settings):
    folder = tiny_model(settings.model_dirs[0] / "model", vocab_size=20_000, num_hidden_layers=4)
    with PretendGpu() as gpu:
        policy = load(settings, folder, "bfloat16")
        choose_decoding(policy)
        for counter in (gpu.waits, gpu.graphs, gpu.operators):
            counter.clear()
        samples = Sampler(policy, 64, 0.7, value_head=lambda hidden: hidden[:, 0], stop=["?!"]).sample(
            PROMPTS, range(8)
        )

    assert {len(each.reply_ids) for each in samples} == {64}
    assert gpu.waits.total() == 4, gpu.waits
    assert gpu.graphs == {"captured": 1, "replayed": 63}
    assert gpu.operators["mm"] == 3 * 4 * 7 + 64  # the layers for the prompts, a warm-up and the capture; the head


def test_a_reply_that_has_ended_stays_within_the_models_window(settings):
    folder = tiny_model(settings.model_dirs[0] / "model", "gpt2", n_positions=32)
    requests = [Request(PROMPTS[0], 0, 3), Request(PROMPTS[-1], 0, 20)]
    with PretendGpu():
        scheduler = Scheduler(load(settings, folder))
        for request in requests:
            scheduler.add(request)
        assert [len(each.reply_ids) for each in finish(scheduler).values()] == [3, 20]


def test_a_model_that_reads_from_the_device_runs_without_a_graph_and_says_so(settings):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    folder = stops_often(settings.model_dirs[0] / "model", rope_parameters=rope)
    expected = Sampler(load(settings, folder), 8).sample(PROMPTS, range(8))
    with PretendGpu() as gpu:
        policy = load(settings, folder)
        assert_same(Sampler(policy, 8).sample(PROMPTS, range(8)), expected)

    decoding = choose_decoding(policy)
    assert (decoding.way, decoding.fallback, gpu.graphs) == ("slots", "", {})
    assert "without a CUDA graph: the model's own code reads from the device" in decoding.message


def test_a_step_that_waits_only_with_many_rows_is_not_captured(settings):
    folder = stops_often(settings.model_dirs[0] / "model")
    expected = Sampler(load(settings, folder), 8).sample(PROMPTS, range(8))
    with PretendGpu() as gpu:
        policy = load(settings, folder)
        policy.model.model.norm.register_forward_hook(lambda _, __, x: x + 0 * x.sum().item() if x.shape[1] > 7 else x)
        assert choose_decoding(policy).way == "graph"
        gpu.graphs.clear()
        assert_same(Sampler(policy, 8).sample(PROMPTS, range(8)), expected)
    assert not gpu.graphs


def test_a_graph_that_replays_wrongly_is_not_used(settings, monkeypatch):
    monkeypatch.setattr(PretendGraph, "replay", lambda _: None)
    with PretendGpu():
        decoding = choose_decoding(load(settings, tiny_model(settings.model_dirs[0] / "model"), "bfloat16"))
    assert decoding.way == "slots" and "CUDA graph failed its check on cuda (its results differ)" in decoding.fallback


@pytest.mark.parametrize(("family", "tied"), [("llama", False), ("gemma3_text", True)])
def test_an_adapters_added_tokens_are_decoded_in_the_graph(settings, family, tied):
    base = tiny_model(settings.model_dirs[0] / "base", family, tie_word_embeddings=tied)
    start = tiny_network(settings, base, "policy", lora={"r": 2}, added_tokens=["<a>", "<b>"])
    disturb(start.network)
    prompts = [prompt_of(5, *start.network.renderer.trained_token_ids, 6)] * 4
    name = publish(settings, "bot", start)

    with PretendGpu() as gpu:
        policy = load(settings, name)
        assert choose_decoding(policy).way == "graph"
        gpu.waits.clear()
        samples = Sampler(policy, 16).sample(prompts, range(4))

    assert gpu.waits.total() == 1, gpu.waits
    expected = start.network.reply_tokens([each.text for each in samples]).log_probs
    torch.testing.assert_close(torch.cat([each.log_probs for each in samples]), expected, atol=1e-4, rtol=0)


def test_a_capture_that_finds_no_memory_gets_what_torch_has_cached(settings):
    folder = stops_often(settings.model_dirs[0] / "model")
    expected = Sampler(load(settings, folder), 8).sample(PROMPTS, range(8))

    def allocate(*_):
        if gpu.capturing and not gpu.graphs["emptied"]:
            raise torch.OutOfMemoryError

    with PretendGpu() as gpu:
        policy = load(settings, folder)
        choose_decoding(policy)
        gpu.graphs.clear()
        policy.model.model.norm.register_forward_hook(allocate)
        assert_same(Sampler(policy, 8).sample(PROMPTS, range(8)), expected)
    assert gpu.graphs["emptied"] == 1 and gpu.graphs["replayed"] > 0
