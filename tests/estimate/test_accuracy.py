"""The estimate against the bytes of all live tensors: in real jobs on the CPU, and on fake tensors at 8B size.

`pytest -m '' -s` prints the figures.
"""

import json
import random
from string import ascii_lowercase

import pytest

from prefloop.estimate.local import local_job
from prefloop.estimate.report import estimate
from prefloop.spec.estimate import size_text
from tests.support.datasets import store_rows
from tests.support.fake_memory import peak_at_full_size
from tests.support.live_memory import peak_of_training
from tests.support.ppo import LETTERS
from tests.support.tiny import LLAMA_8B, config_folder, tiny_model, tiny_tokenizer
from tests.support.training import attempt

pytestmark = pytest.mark.slow

LORA = {"lora": {"r": 16}}
CHECKPOINTS = {"gradient_checkpointing": True}
_SMALL = {"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 6, "vocab_size": 4096}
_DECODER = _SMALL | {"intermediate_size": 512, "head_dim": 32}
SHAPES = {
    **dict.fromkeys(("llama", "qwen3", "gemma2", "phi3"), _DECODER),
    "gemma3_text": _DECODER | {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gpt2": {"n_embd": 192, "n_layer": 4, "n_head": 6, "vocab_size": 4096},
    **dict.fromkeys(("bert", "gpt_neox"), _SMALL | {"intermediate_size": 768}),
}


def rows(kind, count, prompt, reply):
    """A letter is a token. Each text has from three quarters of its length to all of it."""
    draw = random.Random(0)

    def text(length):
        return "".join(draw.choices(ascii_lowercase, k=draw.randint(length * 3 // 4, length)))

    def row(number):
        replies = {
            "reward_model": (pair := {"chosen": text(reply), "rejected": text(reply)}),
            "dpo": pair,
            "sft": pair,
            "kto": {"completion": text(reply), "label": number % 2 == 0},
        }
        return {"prompt": text(prompt)} | replies.get(kind, {})

    return [row(number) for number in range(count)]


def job_spec(settings, kind, base, model, batch, prompt, reply, optimizer="adamw"):
    spec = {
        "kind": kind,
        "model": {"base": str(base)} | model,
        "data": {"train": store_rows(settings, rows(kind, 2 * batch, prompt, reply)), "eval_fraction": 0},
        "train": {"batch_size": batch, "max_steps": 2, "optimizer": optimizer},
    }
    if kind == "ppo":
        spec |= {"rewards": [LETTERS], "generation": {"max_new_tokens": reply}, "ppo": {"epochs": 1}}
    if kind == "grpo":  # with a KL term, so that no reply is skipped
        spec |= {"rewards": [LETTERS], "generation": {"max_new_tokens": reply}, "grpo": {"kl_coef": 0.1}}
    return spec


def assert_near(estimated, measured):
    print(f"\nestimated {size_text(estimated)}, measured {size_text(measured)}: {estimated / measured - 1:+.1%}")
    assert estimated == pytest.approx(measured, rel=0.15)


ON_THE_CPU = {
    "reward model, LoRA": ("reward_model", "llama", LORA, 8, 300, 60),
    "reward model, in full, checkpointing": ("reward_model", "qwen3", CHECKPOINTS, 8, 300, 60),
    "reward model, last layer, soft-capped": ("reward_model", "gemma2", {"train_last_layers": 1}, 8, 300, 60),
    "reward model, encoder": ("reward_model", "bert", {}, 8, 150, 40),
    "reward model, 4-bit": ("reward_model", "llama", LORA | {"quantization": "4bit"}, 4, 200, 40),
    "KTO, in full, bfloat16": ("kto", "llama", {"dtype": "bfloat16"}, 8, 100, 100),
    "KTO, LoRA, plain path": ("kto", "gemma3_text", LORA | {"packing": False}, 8, 100, 100),
    "KTO, LoRA, joined projections": ("kto", "phi3", LORA, 8, 100, 100),
    "KTO, in full, 8-bit AdamW": ("kto", "gpt_neox", {}, 8, 100, 100, "adamw_8bit"),
    "SFT, in full": ("sft", "llama", {}, 8, 100, 100),
    "DPO, LoRA, SDPA": ("dpo", "llama", LORA | {"attention": "sdpa"}, 8, 100, 100),
    "PPO, LoRA": ("ppo", "llama", LORA, 16, 60, 24),
    "GRPO, LoRA": ("grpo", "llama", LORA, 2, 300, 24),
    "PPO, in full": ("ppo", "gpt2", {}, 16, 60, 24),
}


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_a_real_job_on_the_cpu(settings, tmp_path, name):
    kind, family, *options = ON_THE_CPU[name]
    base = tiny_model(tmp_path / family, family, **SHAPES[family])
    objective = attempt(settings, job_spec(settings, kind, base, *options)).objective()

    assert_near(objective.estimate.memory_bytes, peak_of_training(objective, 2))


def test_a_job_whose_peak_is_the_samplers_cache(settings, tmp_path):
    base = tiny_model(tmp_path / "gpt2", "gpt2", n_embd=64, n_layer=12, n_head=2)
    spec = job_spec(settings, "ppo", base, {"lora": {"r": 2}} | CHECKPOINTS, 12, 150, 8)
    spec["train"]["token_budget"] = 256
    objective = attempt(settings, spec).objective()

    assert objective.estimate.parts.cache > objective.estimate.memory_bytes / 2
    assert_near(objective.estimate.memory_bytes, peak_of_training(objective, 1))


AT_8B = {
    "reward model, LoRA": ("reward_model", LORA, 1, 3500, 590, 1),
    "reward model, in full, 8 GPUs": ("reward_model", CHECKPOINTS, 2, 3500, 590, 8),
    "KTO, LoRA, checkpointing, SDPA": ("kto", LORA | CHECKPOINTS | {"attention": "sdpa"}, 2, 3000, 1000, 1),
    "KTO, in full, 8 GPUs": ("kto", {}, 6, 1000, 400, 8),
}


@pytest.mark.parametrize("name", AT_8B)
def test_fake_tensors_at_8b_size(settings, tmp_path, monkeypatch, name):
    kind, model, batch, prompt, reply, shards = AT_8B[name]
    base = config_folder(tmp_path / "8b", LLAMA_8B)
    tiny_tokenizer().save_pretrained(base)
    spec = job_spec(settings, kind, base, model, batch, prompt, reply)
    spec["data"]["max_length"] = 4096
    whole = job_spec(settings, kind, base, model, batch * shards, prompt, reply)
    whole["data"]["max_length"], whole["resources"] = 4096, {"devices": shards, "strategy": "fsdp"}
    (file := tmp_path / "spec.json").write_text(json.dumps(whole))
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))

    estimated = estimate(local_job(file, tmp_path)).memory_bytes

    assert_near(estimated, peak_at_full_size(settings, tmp_path / "narrow", LLAMA_8B, spec, shards=shards))
