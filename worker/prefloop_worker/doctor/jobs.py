"""A short job of each kind, and reward-model jobs with each option beside one without."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch

from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.precision import choose_dtype, default_device
from prefloop.modeling.scorer import Scorer, load_scorer
from prefloop.spec.kinds import KINDS
from prefloop.spec.model import ModelSpec
from prefloop.storage.sources import resolve_model
from prefloop_worker.doctor.checks import Failed, Skipped
from prefloop_worker.doctor.job import Job, require_same_training
from prefloop_worker.doctor.lab import Lab
from prefloop_worker.doctor.paths import new_network
from prefloop_worker.doctor.samples import small_model, stored_rows

Spec = dict[str, Any]

_STEPS = 4
_TOKEN_BUDGET = 256  # so that FlexAttention is compiled for one length
# Rounding in half precision hides all but gross faults, so what must be exact is also run in float32.
_TOLERANCES = {"float32": 1e-3, "half": 0.1}
_ROUNDED_WEIGHTS_TOLERANCE = 0.5
_FLOAT32 = {"dtype": "float32", "attention": "sdpa"}  # which compiles nothing
_PAIRS = [
    {"prompt": f"Review {number // 2}: " + "a long film, " * (1 + number // 2), "chosen": good, "rejected": bad}
    for number, (good, bad) in enumerate([(" and a good one", " and a bad one"), (" good all the same", " bad")] * 4)
]
_WITHIN = "Losses and gradient norms are within"
_NEAR_LENGTH = {"rule": "length", "target_length": 4}
_LONG_REPLY = {"rule": "regex", "pattern": "^.{20}"}


def _spec(lab: Lab, kind: str, *, model: Spec | None = None, train: Spec | None = None, **sections: Any) -> Spec:
    """Each step takes all rows, and the model is evaluated on them, so that its loss must fall."""
    pairs = stored_rows(lab.settings, "pairs", _PAIRS)
    steps = {"max_steps": _STEPS, "batch_size": 16, "learning_rate": 1e-4, "token_budget": _TOKEN_BUDGET}
    return sections | {
        "kind": kind,
        "model": {"base": small_model(lab), "lora": {"r": 8}} | (model or {}),
        "data": {"train": pairs, "eval": pairs},
        "train": steps | {"schedule": "constant", "publish": "last"} | (train or {}),
    }


def _full_spec(lab: Lab, precision: str, *, train: Spec | None = None, **sections: Any) -> Spec:
    model = _FLOAT32 if precision == "float32" else {"dtype": "auto" if lab.on_gpu else "bfloat16"}
    train = {"learning_rate": 2e-5} | (train or {})
    return _spec(lab, "reward_model", model=model | {"lora": None}, train=train, **sections)


def _evaluation_spec(lab: Lab) -> Spec:
    model = Job.run(lab, "evaluated", _spec(lab, "reward_model", train={"max_steps": 1})).publish()
    data = {"eval": stored_rows(lab.settings, "pairs", _PAIRS)}
    return {"kind": "evaluate", "model": {"base": model}, "data": data, "token_budget": _TOKEN_BUDGET}


SPECS: dict[str, Callable[[Lab], Spec]] = {
    "reward_model": lambda lab: _spec(lab, "reward_model"),
    "sft": lambda lab: _spec(lab, "sft", generation={"max_new_tokens": 8}),
    "dpo": lambda lab: _spec(lab, "dpo", generation={"max_new_tokens": 8}),
    "kto": lambda lab: _spec(lab, "kto", generation={"max_new_tokens": 8}),
    "ppo": lambda lab: _spec(
        lab, "ppo", rewards=[_LONG_REPLY], generation={"max_new_tokens": 8}, train={"max_steps": 2, "batch_size": 8}
    ),
    "grpo": lambda lab: _spec(
        lab,
        "grpo",
        rewards=[_NEAR_LENGTH],
        generation={"max_new_tokens": 8},
        grpo={"group_size": 4, "kl_coef": 0.01, "pass_k": 2},
        train={"max_steps": 2, "batch_size": 4},
    ),
    "evaluate": _evaluation_spec,
}


def run_kind(lab: Lab, kind: str) -> str:
    job = Job.run(lab, kind, SPECS[kind](lab))
    if KINDS[kind].makes:
        return _require_learning(job)
    if not math.isfinite(job.result.get("loss", math.nan)):
        raise Failed("The evaluation gave no finite loss.")
    return str(job)


def _require_learning(job: Job) -> str:
    norms, result = job.curve("train/grad_norm"), job.result
    if not any(norm > 0 for norm in norms):
        raise Failed("No step had a gradient.")
    if "loss" not in result:  # a kind that learns from its own samples has none on fixed rows
        return str(job)
    change = f"from {result['start_loss']:.3f} to {result['loss']:.3f}"
    if not result["loss"] < result["start_loss"]:
        raise Failed(f"Training did not lower the loss, which went {change}.")
    return f"{job} The loss fell {change}."


def _tolerance(lab: Lab) -> float:
    return _TOLERANCES["half" if lab.on_gpu else "float32"]


def _like_full_tuning(lab: Lab, precision: str, *attempts: Job) -> str:
    gap = require_same_training(attempts, Job.earlier(lab, f"full_{precision}"), _TOLERANCES[precision])
    return f"{gap:.0e} in {precision}"


def full_tuning(lab: Lab) -> str:
    return " ".join(_require_learning(Job.run(lab, f"full_{each}", _full_spec(lab, each))) for each in _TOLERANCES)


def bfloat16(lab: Lab) -> str:
    if choose_dtype("bfloat16", default_device()) != torch.bfloat16:
        raise Skipped("This GPU has no bfloat16, so jobs compute in float16.")
    models = [{"dtype": "bfloat16"}, _FLOAT32]
    half, exact = (Job.run(lab, model["dtype"], _spec(lab, "reward_model", model=model)) for model in models)
    return f"{_WITHIN} {require_same_training([half], exact, _TOLERANCES['half']):.0e} of float32's."


def checkpointing(lab: Lab) -> str:
    """On a row for which FlexAttention is compiled anew, after the check at load."""
    rows = [row | {"prompt": "A very long film. " * 60} for row in _PAIRS[:2]]
    data = {"train": stored_rows(lab.settings, "long", rows), "eval_fraction": 0, "max_length": 2048}
    train = {"max_steps": 2, "token_budget": 2048}
    models: dict[str, Spec] = {"checkpointing": {"gradient_checkpointing": True}, "keeping": _FLOAT32}
    job, usual = (
        Job.run(lab, name, _spec(lab, "reward_model", model=model, train=train) | {"data": data})
        for name, model in models.items()
    )
    return f"{_WITHIN} {require_same_training([job], usual, _tolerance(lab)):.0e} of a job's without checkpointing."


def resume(lab: Lab) -> str:
    stopped = Job.run(lab, "resumed", _full_spec(lab, "float32"), stop_after=2)
    resumed = stopped.resume()
    gap = _like_full_tuning(lab, "float32", stopped, resumed)
    return f"{resumed.event('restored').message} {_WITHIN} {gap} of an unbroken job's."


def scorer(lab: Lab) -> str:
    job = Job.earlier(lab, "reward_model")
    loaded = _served(lab, job)
    network, manifest = loaded.network, loaded.manifest
    assert manifest is not None
    texts = [
        text for row in _PAIRS for text in network.renderer.encode(row["prompt"], [row["chosen"], row["rejected"]])
    ]
    texts += [network.renderer.encode(probe.prompt, [probe.response])[0] for probe in manifest.probes]
    pairs, probes = loaded.logits(texts, _TOKEN_BUDGET)[:, 0].split([2 * len(_PAIRS), len(manifest.probes)])
    loss = -torch.nn.functional.logsigmoid(pairs[::2] - pairs[1::2]).mean()
    trainers = torch.tensor([job.result["loss"], *(probe.score for probe in manifest.probes)])
    if not (gap := (torch.cat([loss[None], probes]) - trainers).abs().max().item()) <= _tolerance(lab):
        raise Failed(f"The published model's scores differ from its trainer's by {gap:.1e}.")
    return f"A published model scores within {gap:.0e} of its trainer. Packed path, {network.attention}."


def _served(lab: Lab, job: Job) -> Scorer:
    """The job's model, as the reward server loads it."""
    loaded = load_scorer(resolve_model(job.publish(), lab.settings), lab.settings)
    if loaded.network.fallbacks or not loaded.network.packed:
        raise Failed(" ".join(loaded.network.fallbacks) or f"The scorer is not packed: {loaded.network.plain_reason}.")
    return loaded


def _require_library(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise Skipped(f"{module} is not installed. It comes with Prefloop's `{extra}` extra.")


def quantized(lab: Lab, bits: str) -> str:
    _require_library("bitsandbytes", "quantization")
    job = Job.run(lab, bits, _spec(lab, "reward_model", model={"quantization": bits}))
    require_same_training([job], Job.earlier(lab, "reward_model"), _ROUNDED_WEIGHTS_TOLERANCE)
    if not getattr(_served(lab, job).network.model, "is_quantized", False):
        raise Failed("The model was loaded without quantisation.")
    return _require_learning(job)


def adamw_8bit(lab: Lab) -> str:
    _require_library("bitsandbytes", "quantization")
    job = Job.run(lab, "adamw_8bit", _full_spec(lab, "float32", train={"optimizer": "adamw_8bit"}))
    usual = Job.earlier(lab, "full_float32")
    if (share := job.checkpoint_bytes / usual.checkpoint_bytes) > 0.8:
        raise Failed("Its checkpoint is as large as AdamW's, so the moments are not held in 8 bits.")
    gap = require_same_training([job], usual, _TOLERANCES["half"])
    return f"{_WITHIN} {gap:.0e} of AdamW's, and a checkpoint is {share:.0%} of its size."


def liger(lab: Lab) -> str:
    _require_library("liger_kernel", "liger")
    if not lab.on_gpu:
        raise Skipped("Liger's kernels need a GPU.")
    spec = _spec(lab, "reward_model", model={"liger": True})
    layer = new_network(lab, RewardModel, ModelSpec(**spec["model"])).model.base_model.layers[0]
    if not all("liger" in getattr(each.forward, "__module__", "") for each in (layer.mlp, layer.input_layernorm)):
        raise Failed("Liger left a Llama's layers unchanged. Its version may not know this one of transformers.")
    gap = require_same_training([Job.run(lab, "liger", spec)], Job.earlier(lab, "reward_model"), _tolerance(lab))
    return f"{_WITHIN} {gap:.0e} of a job's without Liger."


def vllm(lab: Lab, weights: str) -> str:
    """The job itself fails if an update does not reach vLLM."""
    if lab.vllm is None:
        raise Skipped("PREFLOOP_VLLM_COMMAND is not set.")
    if lab.on_gpu and not lab.vllm.gpus:
        raise Skipped("vLLM takes a GPU of its own, so it needs two or more.")
    spec = SPECS["ppo"](lab)
    spec["generation"]["engine"] = "vllm"
    spec["model"] |= {} if weights == "adapter" else {"lora": None}
    job = Job.run(lab, f"vllm_{weights}", spec)
    _require_learning(job)
    if not (gap := max(job.curve("train/log_prob_gap"))) <= _TOLERANCES["half"]:
        raise Failed(f"vLLM's log-probs are {gap:.2g} nats a token from the trainer's.")
    return f"{job.event('vllm_started').message} Its log-probs are within {gap:.0e} of the trainer's."


def on_ranks(lab: Lab, strategy: str) -> str:
    resources, gaps = {"devices": len(lab.devices), "strategy": strategy}, []
    for precision in _TOLERANCES:
        stopped = Job.run(lab, f"{strategy}_{precision}", _full_spec(lab, precision, resources=resources), stop_after=2)
        if strategy == "fsdp" and not stopped.event("model_loaded").data["sharded"]:
            raise Failed("The weights were not sharded.")
        gaps.append(_like_full_tuning(lab, precision, stopped, stopped.resume()))
    return f"{stopped} {_WITHIN} {' and '.join(gaps)} of one device's, through a resume."
