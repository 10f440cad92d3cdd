"""The peer of `best-of`: transformers in this process, one text at a time, with the tokenising done beforehand."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from benchmarks.compare import machine, models
from benchmarks.compare.plan import Plan, Result


def score(model: Any, ids: Sequence[int]) -> float:
    with torch.inference_mode():
        return model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits.item()


def measure(plan: Plan) -> list[Result]:
    model = models.load_reward_model(plan, plan.terms.dtype)
    texts = [text for row in plan.terms.rows for text in row.texts]
    score(model, texts[0])
    seconds, scores = [], []
    for _ in range(plan.runs):
        started = machine.now()
        scores = [score(model, text) for text in texts]
        seconds.append(machine.now() - started)
    name = f"transformers {transformers.__version__}"
    return [Result(contender=name, seconds=seconds, memory_bytes=machine.peak_memory_bytes(), scores=scores)]
