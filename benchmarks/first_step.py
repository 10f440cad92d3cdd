"""Seconds from submitting a job to its first step, on the embedded platform, with the model cached.

    python -m benchmarks.first_step [--model HuggingFaceTB/SmolLM2-135M] [--runs 3]

The times are those at which a client sees the progress through the API. A first job, which is not counted, fills the
model cache. The exit status is 1 if the median time to the start of the first step is over the target.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from prefloop.cli.launcher import running_platform
from prefloop.client import Client
from prefloop.errors import PrefloopError
from prefloop.spec.records import ENDED

TARGET_SECONDS = 15
POLL_SECONDS = 0.1
ROWS = [
    {"prompt": f"What is {number} plus one? ", "chosen": f"It is {number + 1}.", "rejected": f"It is {number}."}
    for number in range(1000)
]


def time_job(client: Client, spec: dict[str, Any]) -> tuple[float, float]:
    """The seconds until the first step begins, which the trainer reports as step 0, and until it has ended."""
    started, begun = time.perf_counter(), None
    job = client.submit(spec)
    while True:
        job, seconds = client.get_job(job), time.perf_counter() - started
        if job.status in ENDED:
            sys.exit(f"Error: The job {job.status}. {job.error.message if job.error else ''}")
        if job.progress.total_steps is not None:
            begun = begun or seconds
            if job.progress.step:
                client.wait(client.cancel(job), progress=False, check=False)
                return begun, seconds
        time.sleep(POLL_SECONDS)


def measure(model: str, runs: int, home: Path) -> list[tuple[float, float]]:
    environment = {}
    if Path(model).is_dir():
        environment["PREFLOOP_MODEL_DIRS"] = model = str(Path(model).resolve())
    with running_platform(home, environment=environment) as platform, Client(platform.url) as client:
        spec = {
            "kind": "reward_model",
            "model": {"base": model, "lora": {}},
            "data": {"train": client.upload(ROWS).id, "eval_fraction": 0},
            "train": {"batch_size": 8, "epochs": 10_000},
        }
        return [time_job(client, spec) for _ in range(1 + runs)][1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="A hub id or a folder.")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            begun, ended = zip(*measure(arguments.model, arguments.runs, Path(scratch)), strict=True)
    except PrefloopError as error:
        sys.exit(f"Error: {error}")
    print(f"{arguments.model} with LoRA on {len(ROWS):,} short pairs, {os.cpu_count()} cores, {len(begun)} runs.\n")
    print("| from submission until | seconds: median (range) |\n|---|---|")
    for name, seconds in (("the first step begins", begun), ("the first step, of 8 pairs, has ended", ended)):
        print(f"| {name} | {median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f}) |")
    if median(begun) > TARGET_SECONDS:
        sys.exit(f"Failed: the target is {TARGET_SECONDS} seconds.")


if __name__ == "__main__":
    main()
