"""Whole jobs on a pretend GPU, which fails on a tensor in the wrong place and counts the host's waits."""

import pytest
import torch

from prefloop.modeling.scorer import load_scorer
from prefloop.spec.kinds import KINDS
from prefloop.storage.sources import resolve_model
from tests.support.attention import kernel_by_block_lists
from tests.support.datasets import store_rows
from tests.support.grpo import grpo_spec
from tests.support.ppo import LETTERS, ppo_spec, prompt_rows, stops_often
from tests.support.pretend_gpu import GPU, PretendGpu, WrongDevice
from tests.support.tiny import tiny_model
from tests.support.training import attempt, label_rows, pair_rows, train

LORA = {"lora": {"r": 4}}
TRAINING_KINDS = [name for name, kind in KINDS.items() if kind.makes]


def job(settings, kind, family="llama", *, held_out=0.2, **model):
    folder = settings.model_dirs[0] / family
    model["base"] = stops_often(folder, family) if kind == "ppo" else str(tiny_model(folder, family))
    if kind == "grpo":
        return grpo_spec(
            settings, model={"lora": None} | model, data={"eval_fraction": held_out}, grpo={"kl_coef": 0.1}
        )
    if kind == "ppo":
        return ppo_spec(settings, model={"lora": None} | model, data={"eval_fraction": held_out})
    rows = label_rows() if kind == "kto" else pair_rows()
    data = {"train": store_rows(settings, rows), "eval_fraction": held_out}
    spec = {"kind": kind, "model": model, "data": data, "train": {"batch_size": 8, "max_steps": 2}}
    return spec | ({"generation": {"max_new_tokens": 4}} if KINDS[kind].makes == "policy" else {})


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


@pytest.mark.parametrize(
    ("model", "path"),
    [
        pytest.param(LORA, ("packed", "flex"), id="lora"),
        slow({"attention": "sdpa"}, ("packed", "sdpa"), id="full"),
        slow(LORA | {"gradient_checkpointing": True, "added_tokens": ["<x>"]}, ("packed", "flex"), id="checkpointed"),
        slow(LORA | {"dtype": "float16", "packing": False}, ("plain", None), id="float16"),
    ],
)
@pytest.mark.parametrize("kind", TRAINING_KINDS)
def test_a_job_trains_evaluates_and_resumes(settings, kind, model, path):
    spec = job(settings, kind, **model)
    with PretendGpu() as gpu:
        first = train(settings, spec, stop_after=1)
        assert first.resumed().result["steps"] == 2

    assert "cuda" in first.events("model_loaded")[0].message
    assert gpu.operators["mm"]
    chosen = first.events("forward_path")[0].data
    assert (chosen["path"], chosen.get("attention")) == path
    assert not first.events("slow_path")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "family", "path"),
    [
        ("ppo", "mistral", "packed"),
        ("ppo", "gemma2", "packed"),
        ("ppo", "gemma3_text", "packed"),
        ("ppo", "gpt2", "packed"),
        ("reward_model", "bert", "plain"),
    ],
)
def test_other_families_train(settings, kind, family, path):
    spec = job(settings, kind, family, dtype="float32", **LORA)
    with PretendGpu():
        run = train(settings, spec)

    assert run.events("forward_path")[0].data["path"] == path
    assert not run.events("sampler_mismatch")
    on_cpu = train(settings, spec)
    assert run.curve("train/loss") == pytest.approx(on_cpu.curve("train/loss"), abs=1e-4)


@pytest.mark.slow
def test_published_models_score_criticise_and_are_evaluated(settings):
    pairs = job(settings, "reward_model", **LORA)
    with PretendGpu():
        name = train(settings, pairs).publish("rm")
        scorer = load_scorer(resolve_model(name, settings), settings)
        assert (scorer.network.device, scorer.network.attention) == (GPU, "flex")
        assert scorer.logits(scorer.renderer.encode("Q", ["a", "b"]), 100).isfinite().all()

        policy = train(settings, ppo_spec(settings, ppo={"critic": name, "entropy_coef": 0.01})).publish("policy")
        scored = {"kind": "evaluate", "model": {"base": name}, "data": {"eval": pairs["data"]["train"]}}
        assert train(settings, scored).result["pairs"] == 24
        judged = scored | {"model": {"base": policy}, "data": {"eval": store_rows(settings, prompt_rows())}}
        assert train(settings, judged | {"judge": LETTERS, "generation": {"max_new_tokens": 2}}).result["prompts"] == 12


def waits_of_step(settings, spec, step=2):
    with PretendGpu() as gpu:
        objective = attempt(settings, spec).objective()
        objective.optimizer.schedule(step, step)
        gpu.waits.clear()
        objective.step(step)
    return gpu.waits


@pytest.mark.parametrize("attention", ["auto", slow("sdpa")])
@pytest.mark.parametrize("kind", ["reward_model", "sft", "dpo", "kto"])
def test_a_step_waits_for_the_device_twice_however_many_micro_batches_it_has(settings, kind, attention):
    spec = job(settings, kind, held_out=0, attention=attention, **LORA)
    spec["train"]["token_budget"] = 64

    waits = waits_of_step(settings, spec)

    assert 0 < waits.total() <= 2, waits


@pytest.mark.slow
def test_each_ppo_update_waits_twice(settings):
    def waits(epochs):
        options = {"minibatch_size": 8, "epochs": epochs, "update_kl_limit": None}
        return waits_of_step(settings, ppo_spec(settings, ppo=options, train={"token_budget": 32}))

    further = waits(2) - waits(1)

    assert 0 < further.total() <= 2, further


def forward_only(query, key, value, **options):
    return kernel_by_block_lists(query, key.detach() + 0 * key, value, **options)


def no_compiler(*_, **__):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(("kernel", "cause"), [(forward_only, "key gradients differ"), slow(no_compiler, "C compiler")])
def test_a_faulty_kernel_is_not_used_and_the_job_warns(settings, kernel, cause):
    spec = job(settings, "reward_model", held_out=0, **LORA)
    with PretendGpu(kernel):
        run = train(settings, spec)

    (warning,) = run.events("slow_path")
    assert warning.level == "warning"
    assert "FlexAttention" in warning.message
    assert cause in warning.message
    assert run.events("forward_path")[0].data["attention"] == "sdpa"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.numpy(),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.where(torch.ones(3).bool(), x, x),
        lambda x: torch.ones(3).add_(x),
        lambda x: torch.cat([x, x.cpu()]),
    ],
)
def test_the_pretend_gpu_refuses_what_cuda_refuses(mistake):
    with PretendGpu():
        x = torch.ones(3, device=GPU)
        with pytest.raises(WrongDevice):
            mistake(x)


@pytest.mark.parametrize(
    ("action", "waits"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 1]], 1),
        (lambda x: torch.tensor([1], device=GPU), 1),
        (lambda x: torch.ones(3).to(GPU, non_blocking=True), 1),
        (lambda x: torch.ones(3).pin_memory().to(GPU, non_blocking=True), 0),
        (lambda x: x * torch.tensor(2.0) + torch.arange(3, device=GPU), 0),
    ],
)
def test_the_pretend_gpu_counts_a_wait_where_cuda_has_one(action, waits):
    with PretendGpu() as gpu:
        action(torch.ones(3, device=GPU))
    assert gpu.waits.total() == waits
