"""The local sampler against transformers' `generate`: the same model and prompts, and every reply at its full length.

    python -m benchmarks.sampling [--model NAME] [--runs 3] [--only groups]

The exit status is 1 if a work misses its ratio.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from benchmarks.compare import machine
from benchmarks.compare.__main__ import positive
from benchmarks.compare.jobs import local_settings, model_name
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import LoadOptions, load_policy
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.tokens import Tokens
from prefloop.storage.sources import resolve_model

Prompts = list[list[int]]


class Work(NamedTuple):
    prompts: int
    prompt_tokens: int
    samples: int
    new_tokens: int
    least_ratio: float


WORKS = {
    "groups": Work(8, 512, 8, 64, 3),
    "short": Work(8, 16, 1, 64, 1),
    "wide": Work(64, 16, 1, 64, 1),
    "single": Work(1, 16, 1, 64, 0),  # nothing is shared, so it is only reported
}


def ours(policy: Policy, work: Work, prompts: Prompts) -> int:
    texts = [Tokens(tuple(ids), len(ids)) for ids in prompts] * work.samples
    return sum(len(each.reply_ids) for each in Sampler(policy, work.new_tokens).sample(texts, range(len(texts))))


def stock(model: Any, work: Work, prompts: Prompts) -> int:
    """With no top-k, no padding and no log-probs, each of which would cost it time."""
    ids = torch.tensor(prompts, device=model.device)
    options = {"max_new_tokens": work.new_tokens, "num_return_sequences": work.samples, "eos_token_id": None}
    texts = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=True, top_k=0, **options)
    return texts[:, ids.shape[1] :].numel()


def measure(sides: list[Callable[[Work, Prompts], int]], work: Work, vocabulary: int, runs: int) -> list[list[float]]:
    """Each side's seconds. They take turns."""
    prompts = np.random.default_rng(0).integers(3, vocabulary, (work.prompts, work.prompt_tokens)).tolist()
    seconds: list[list[float]] = [[] for _ in sides]
    for side in sides:
        side(work._replace(new_tokens=4), prompts[:1])
    for _ in range(runs):
        for side, taken in zip(sides, seconds, strict=True):
            started, tokens = machine.now(), side(work, prompts)
            taken.append(machine.now() - started)
            if tokens != work.prompts * work.samples * work.new_tokens:
                sys.exit(f"Error: A side made {tokens:,} tokens, so the two did not do the same work.")
    return seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=model_name, default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--runs", type=positive, default=3)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    arguments = parser.parse_args(argv)
    quiet_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        settings = local_settings(Path(scratch), arguments.model, cpu_products="torch")
        source = resolve_model(arguments.model, settings)
        policy = load_policy(source, load_renderer(source, settings), settings, LoadOptions())
    policy.renderer.stop_ids = frozenset()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=policy.dtype, use_kernels=False
    )
    sides: list[Callable[[Work, Prompts], int]] = [partial(ours, policy), partial(stock, model.to(policy.device))]

    print(f"{arguments.model} on {machine.describe()}. {choose_decoding(policy).message}\n")
    print("| work | prompts × tokens | samples × tokens | Prefloop | `generate` | ratio |\n|---|---|---|---|---|---|")
    missed = []
    for name, work in ((name, WORKS[name]) for name in arguments.only):
        seconds = measure(sides, work, len(policy.renderer.tokenizer), arguments.runs)
        ratio = median(seconds[1]) / median(seconds[0])
        cells = [name, f"{work.prompts} × {work.prompt_tokens}", f"{work.samples} × {work.new_tokens}"]
        cells += [f"{median(each):.1f} ({min(each):.1f}–{max(each):.1f})" for each in seconds]
        print(f"| {' | '.join(cells)} | {ratio:.2f}× |", flush=True)
        missed += [f"{name} is under {work.least_ratio}×"] * (ratio < work.least_ratio)
    if missed:
        sys.exit(f"Failed: {', and '.join(missed)}.")


if __name__ == "__main__":
    main()
