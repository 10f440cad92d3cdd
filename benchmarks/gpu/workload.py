"""The random model and the rows, which are made once for all contenders."""

import random
import time
from dataclasses import asdict
from string import ascii_lowercase
from typing import Any

import torch
from pydantic import TypeAdapter

from benchmarks.compare import machine
from benchmarks.compare.flops import (
    Shape,
    episodes,
    grpo_flops,
    kto_flops,
    likelihood_flops,
    ppo_flops,
    reward_model_flops,
)
from benchmarks.compare.plan import GRPO_GROUP, BenchmarkError, Row, Terms
from benchmarks.gpu.plan import (
    LENGTHS,
    LORA_RANK,
    MAX_LENGTH,
    NEW_TOKENS,
    ROWS_A_STEP,
    SAMPLES_A_PROMPT,
    SIZES,
    Machine,
    Plan,
)
from prefloop.files import write_record
from prefloop.modeling.precision import choose_dtype, default_device, dtype_name
from prefloop_worker.doctor.samples import random_model, save_with_tokenizer

STEPS = TypeAdapter(list[list[Row]])


def make_model(plan: Plan) -> None:
    if plan.size != "tiny" and not machine.on_gpu():
        raise BenchmarkError("torch has no GPU here. `prefloop doctor` says why, and `--size tiny` runs on a CPU.")
    if choose_dtype("auto", default_device()) == torch.float16:
        raise BenchmarkError("This GPU has no bfloat16, in which every contender computes.")
    started, shape = time.monotonic(), asdict(SIZES[plan.size])
    del shape["shortening"]
    # Small layers on large embeddings: 32 random layers of the usual size would blow rounding errors up.
    with default_device():
        model = random_model("llama", **shape, initializer_range=0.01, max_position_embeddings=2 * MAX_LENGTH)
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    save_with_tokenizer(model, plan.model)
    card = torch.cuda.get_device_name() if machine.on_gpu() else None
    seconds = time.monotonic() - started
    write_record(plan.machine_file, Machine(description=machine.describe(), card=card, setup_seconds=seconds))


def new_tokens(plan: Plan) -> int:
    return NEW_TOKENS // SIZES[plan.size].shortening


def dataset_rows(plan: Plan, work: str) -> list[dict[str, Any]]:
    """A letter is a token. No prompt comes twice, and there are rows for the warm-up and for a profile."""
    draw, (prompt, reply) = random.Random(0), LENGTHS[work]

    def text(lengths: tuple[int, int]) -> str:
        return "".join(draw.choices(ascii_lowercase, k=draw.randint(*lengths) // SIZES[plan.size].shortening))

    def row(number: int) -> dict[str, Any]:
        if work in ("reward-model", "dpo"):
            return {"prompt": text(prompt), "chosen": text(reply), "rejected": text(reply)}
        if work in SAMPLES_A_PROMPT:
            return {"prompt": text(prompt)}
        return {"prompt": text(prompt), "completion": text(reply), "label": work == "sft" or number % 2 == 0}

    return [row(number) for number in range((plan.steps + 2) * ROWS_A_STEP[work])]


def terms_of(plan: Plan, work: Any, rows: list[Row]) -> Terms:
    device = default_device()
    return Terms(
        work="ppo" if work == "sampling" else work,
        model=str(plan.model),
        revision=None,
        machine="",
        device=device.type,
        dtype=dtype_name(choose_dtype("auto", device)),
        lora_rank=LORA_RANK,
        epochs=1,
        rows=rows,
    )


def needed_flops(work: str, rows: list[Row], shape: Shape, reply_tokens: float) -> float:
    texts = [text for row in rows for text in row.texts]
    if work == "sampling":
        return shape.forward(episodes(texts, round(reply_tokens / len(rows))), reply_tokens)
    if work == "ppo":
        return ppo_flops(texts, shape, round(reply_tokens / len(rows)), critic=False)
    if work == "grpo":
        return grpo_flops(texts[::GRPO_GROUP], shape, round(reply_tokens / len(rows)))
    if work in ("sft", "dpo"):
        return likelihood_flops(rows, shape, 1, reference=work == "dpo")
    return kto_flops(rows, shape, 1, MAX_LENGTH) if work == "kto" else reward_model_flops(texts, shape)
