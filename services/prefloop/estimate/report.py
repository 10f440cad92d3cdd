"""A job's estimate, with its advice and its assumptions in words."""

import json
from collections.abc import Iterator
from dataclasses import replace

from prefloop.checks.models import sampling
from prefloop.estimate import fitting
from prefloop.estimate.job import Job
from prefloop.estimate.phases import phases
from prefloop.spec.estimate import GIB, Estimate, Remedy, size_text
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.spec.records import Device

CARDS = (8, 12, 16, 24, 32, 40, 48, 80, 96, 141)

_PRICES = {
    "model.gradient_checkpointing": "each step computes its forward pass twice",
    "model.dtype": "the job computes in half precision",
    "train.optimizer": "AdamW's moments are rounded",
    "model.lora": "only adapters are trained",
    "model.quantization": "the frozen weights are rounded",
    "data.max_length": "longer rows are cut or dropped",
}
_ATTENTION = {
    "flex": "packed, with FlexAttention",
    "tiled": "packed, with tiled attention",
    "sdpa": "packed, with SDPA",
    "padded": "padded",
    "eager": "padded, with a weight for each pair of tokens",
}


def estimate(job: Job, device: Device | None = None) -> Estimate:
    """Without a device: for a GPU of any size. A CPU's memory is divided among the job's processes."""
    job = replace(job, on_gpu=device is None or device.id != "cpu")
    room = device.memory_bytes if device else None
    if room and not job.on_gpu:
        room //= job.spec.resources.devices
    chosen = fitting.resolved(job, room)
    heights = phases(chosen)
    peak = max(heights, key=lambda phase: fitting.total(heights[phase]))
    needed = fitting.needed_bytes(chosen)
    cards = [size for size in CARDS if job.on_gpu and fitting.fits(job, size * GIB)]
    remedies = fitting.remedies(job, room) if room and needed > room else []
    spec, reasons = job.spec, list(_reasons_for_roughness(job))
    return Estimate(
        memory_bytes=fitting.total(heights[peak]),
        parts=heights[peak],
        fits=needed <= room if room else None,
        advice=_card_advice(job, cards) if not room else _advice(remedies) if needed > room else [],
        remedies=remedies,
        needed_bytes=needed,
        device=device and device.name,
        device_bytes=room,
        devices=spec.resources.ranks,
        cards=cards,
        peak=peak,
        phases={phase: fitting.total(parts) for phase, parts in heights.items()},
        gradient_checkpointing=chosen.spec.model.gradient_checkpointing is True,
        steps=spec.train.max_steps or job.rows.total_steps if isinstance(spec, TrainingJob) else None,
        rough=bool(reasons),
        assumptions=[*_assumptions(chosen), *reasons],
    )


def _advice(remedies: list[Remedy]) -> list[str]:
    if not remedies:
        return ["No change to the spec makes it fit. Use a smaller model, or a device with more memory."]
    return [_sentence(remedy) for remedy in remedies]


def _sentence(remedy: Remedy) -> str:
    *first, last = [f"`{field}: {json.dumps(value).replace(chr(34), '')}`" for field, value in remedy.changes.items()]
    prices = [price for field, price in _PRICES.items() if field in remedy.changes]
    price = "; ".join(prices) or "the result is the same"
    changes = f"{', '.join(first)} and {last}" if first else last
    return f"Set {changes}, for a peak of {size_text(remedy.memory_bytes)}. {price[0].upper()}{price[1:]}."


def _card_advice(job: Job, cards: list[int]) -> list[str]:
    if not job.on_gpu:
        return []
    if not cards:
        advice = _advice(fitting.remedies(job, 80 * GIB))
        return [f"It fits no card of up to {CARDS[-1]} GB.", *(f"For 80 GB: {each}" for each in advice)]
    advice = [f"It fits a card of {cards[0]} GB or more."]
    eased = [size for size in cards if fitting.resolved(job, size * GIB).spec.model.gradient_checkpointing]
    if eased and job.spec.model.gradient_checkpointing == "auto":
        advice.append(f"On cards of up to {eased[-1]} GB, `auto` turns gradient checkpointing on.")
    return advice


def _assumptions(job: Job) -> Iterator[str]:
    network, spec = job.network(), job.spec
    precision = "float32" if network.computing > 2 else "half precision"
    trained = f", and {network.trained_weights:,} are trained" if network.trained_weights else ""
    yield f"The model has {network.base_weights:,} weights{trained}. It computes in {precision}."
    checkpointing = ", under gradient checkpointing" if network.checkpoints else ""
    yield f"Micro-batches of up to {job.budget:,} tokens run {_ATTENTION[network.attention]}{checkpointing}."
    if job.rows.remark:
        yield job.rows.remark
    if (job.rows.steps if isinstance(spec, TrainingJob) else job.rows.held_out) is None:
        subject = "each prompt with its reply" if spec.prompt_sampling() else "each text"
        shared = ", and a pair's two share nothing" if job.texts_per_row > 1 else ""
        yield f"The rows' lengths are not known, so {subject} takes the limit of {job.max_length:,} tokens{shared}."
    if job.guesses_critic:
        yield f"The critic, {job.work.critic}, is not at hand, and is taken to be as large as the policy."
    if isinstance(spec, EvaluateJob) and spec.baseline:
        yield f"The baseline, {spec.baseline}, is loaded in its turn, and is taken to need no more than the model."
    if generation := sampling(spec):
        yield f"Each sampled reply runs to its limit of {generation.max_new_tokens:,} tokens."
    if any(reward.model and not reward.url for _, reward in spec.reward_specs()):
        yield "Reward models run in the reward server, whose memory is not counted."
    if any(reward.llm and not reward.url for _, reward in spec.reward_specs()):
        yield "An LLM judge runs in the reward server, whose memory is not counted."
    if spec.vllm_devices():
        yield "vLLM runs on devices of its own, whose memory is not counted."
    overhead = "the CUDA context" if job.on_gpu else "Python and its libraries"
    overhead += " and NCCL" if fitting.fixed_bytes(job) > fitting.PROCESS_BYTES else ""
    yield (
        f"Beyond the tensors, {size_text(fitting.fixed_bytes(job))} is allowed for {overhead}, and "
        f"{fitting.FRAGMENTATION:.0%} for fragmentation."
    )


def _reasons_for_roughness(job: Job) -> Iterator[str]:
    models = [each for each in (job.model, job.critic) if each]
    for name in sorted({model.model_type for model in models if not model.family.is_measured}):
        yield f"All figures are rough: the layers of `{name}` are taken for those of a similar family."
    if any(model.experts for model in models):
        yield "The activations are rough: what a mixture of experts keeps depends on the kernel that runs it."
    if job.network().quantization and job.on_gpu:
        yield "The activations are rough: bitsandbytes has buffers of its own on a GPU."
    if job.spec.model.liger:
        yield "The activations are rough: Liger's kernels are taken to keep as much as Prefloop's fused layers."
