"""Ten times the rows must take at most eleven times the time, and about the same memory.

    python -m benchmarks.scaling [--kind reward_model] [--rows 5000] [--runs 3]

Each run is a new process that reads a file, tokenises it and trains for one epoch. The model is tiny, so that
whatever grows with the data is not hidden behind its arithmetic. The exit status is 1 if a check fails.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.compare import machine
from benchmarks.compare.jobs import TimedJob, local_settings
from prefloop.data.intake import ingest_file
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.layout import Layout
from tests.support.tiny import tiny_model

FACTOR, MOST_TIME, MOST_MEMORY = 10, 11, 1.1
WORDS = ["film", "plot", "slow", "warm", "good", "dull", "long", "fine"]
WARM_UP_ROWS = 16


class Run(NamedTuple):
    seconds: float
    train_seconds: float
    memory_bytes: float


def write_pairs(path: Path, rows: int) -> None:
    """Three pairs for each prompt. All have one length, so that the work is in proportion to the rows."""
    rng = random.Random(0)
    with path.open("w") as file:
        for index in range(rows):
            chosen, rejected = (" ".join([mark, *rng.choices(WORDS, k=4)]) for mark in "+-")
            prompt = f"{random.Random(index // 3).getrandbits(48):012x} is about: "
            file.write(json.dumps({"prompt": prompt, "chosen": chosen, "rejected": rejected}) + "\n")


def train_on_file(kind: str, model: Path, rows: int) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        settings, file = local_settings(Path(scratch, "home"), model), Path(scratch, "pairs.jsonl")
        write_pairs(file, rows)
        started = time.perf_counter()
        ingest_file(file, Layout(settings.artifact_dir).dataset("ds_pairs"), IntakeOptions())
        data = {"train": "ds_pairs", "eval_fraction": 0}
        job = TimedJob(settings, {"kind": kind, "model": {"base": str(model), "lora": {}}, "data": data}).run()
        # Host memory, on a GPU too: that is where rows would pile up.
        return Run(time.perf_counter() - started, job.result["train_seconds"], machine.peak_rss_bytes())


def after_warm_up(kind: str, model: Path, rows: int) -> Run:
    train_on_file(kind, model, WARM_UP_ROWS)
    return train_on_file(kind, model, rows)


def median_run(kind: str, model: Path, rows: int, runs: int) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = [pool.submit(after_warm_up, kind, model, rows).result() for _ in range(runs)]
    return Run(*map(median, zip(*results, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kind", choices=["reward_model", "kto"], default="reward_model")
    parser.add_argument("--rows", type=int, default=5000, help="The pairs in the smaller file.")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.rows, arguments.runs) < 1:
        parser.error("--rows and --runs must be at least 1")
    sizes = (arguments.rows, FACTOR * arguments.rows)
    with tempfile.TemporaryDirectory() as scratch:
        model = tiny_model(Path(scratch, "model").resolve())
        small, large = (median_run(arguments.kind, model, rows, arguments.runs) for rows in sizes)
    growth = Run(*(after / before for before, after in zip(small, large, strict=True)))
    print(f"{arguments.kind} on {machine.describe()}; medians of {arguments.runs} runs.\n")
    print("| pairs | seconds, file to checkpoint | seconds in steps | peak memory |\n|---|---|---|---|")
    for rows, run in zip(sizes, (small, large), strict=True):
        print(f"| {rows:,} | {run.seconds:.1f} | {run.train_seconds:.1f} | {run.memory_bytes / 1e6:,.0f} MB |")
    print(f"| {FACTOR}× | {growth.seconds:.2f}× | {growth.train_seconds:.2f}× | {growth.memory_bytes:.2f}× |")
    if max(growth.seconds, growth.train_seconds) > MOST_TIME or growth.memory_bytes > MOST_MEMORY:
        sys.exit(f"Failed: time may grow {MOST_TIME} times, and memory {MOST_MEMORY} times.")


if __name__ == "__main__":
    main()
