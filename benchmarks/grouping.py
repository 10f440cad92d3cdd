"""Held-out accuracy with a prompt's pairs kept together, as by default, against a full shuffle.

    python -m benchmarks.grouping TRAIN_FILE TEST_FILE [--seeds 3]

For each seed, both arms start from the same weights and see the same pairs, so only the order differs.
The exit status is 1 if grouping loses more than the tolerance on average.
"""

import argparse
import math
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.compare import machine
from benchmarks.compare.jobs import TimedJob, local_settings, model_name
from benchmarks.compare.samples import shuffled_prompts, store
from prefloop.data.intake import ingest_file
from prefloop.errors import PrefloopError
from prefloop.settings import Settings
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.layout import Layout

ARMS: dict[str, dict[str, int]] = {"grouped": {}, "shuffled": {"rows_per_prompt": 1}}


def store_sample(file: Path, name: str, count: int, layout: Layout) -> int:
    dataset = ingest_file(file, layout.dataset(f"{name}file"), IntakeOptions())
    rows = [row for group in shuffled_prompts(dataset, 0) for row in group]
    random.Random(0).shuffle(rows)  # so that a file with few, large prompts has them all in the sample
    store(dataset, rows[:count], layout.dataset(name))
    return len(rows[:count])


def train(settings: Settings, arguments: argparse.Namespace, options: dict[str, Any]) -> dict[str, float]:
    options |= {"batch_size": arguments.batch_size, "learning_rate": arguments.learning_rate}
    spec = {
        "kind": "reward_model",
        "model": {"base": arguments.model},
        "data": {"train": "ds_train", "eval": "ds_test", "max_length": arguments.max_length},
        "train": options | {"eval_every": 10**9, "publish": "last"},
    }
    return TimedJob(settings, spec).run().result


def compare(arguments: argparse.Namespace, home: Path) -> float:
    """Prints the table, and returns the mean of grouped less shuffled accuracy."""
    settings = local_settings(home, arguments.model)
    layout = Layout(settings.artifact_dir)
    trained = store_sample(arguments.train, "ds_train", arguments.rows, layout)
    held_out = store_sample(arguments.test, "ds_test", arguments.test_rows, layout)
    print(f"{arguments.model}, {trained:,} training and {held_out:,} held-out pairs, on {machine.describe()}.\n")
    print("| seed | untrained | grouped | shuffled | difference | seconds in steps |\n|---|---|---|---|---|---|")
    rows = []
    for seed in range(arguments.seeds):
        grouped, shuffled = (train(settings, arguments, arm | {"seed": seed}) for arm in ARMS.values())
        ours, theirs = grouped["accuracy"], shuffled["accuracy"]
        rows.append((grouped["start_accuracy"], ours, theirs, ours - theirs))
        seconds = f"{grouped['train_seconds']:.0f}, {shuffled['train_seconds']:.0f}"
        print(f"| {seed} | {' | '.join(f'{value:.3f}' for value in rows[-1])} | {seconds} |", flush=True)
    means = [fmean(column) for column in zip(*rows, strict=True)]
    error = stdev(row[-1] for row in rows) / math.sqrt(len(rows))
    print(f"| mean | {' | '.join(f'{mean:.3f}' for mean in means)} ± {error:.3f} (standard error) | |")
    return means[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path, help="Pairs, several for each prompt.")
    parser.add_argument("test", type=Path, help="Pairs on other prompts.")
    parser.add_argument("--model", type=model_name, default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1440)
    parser.add_argument("--test-rows", type=int, default=1440)
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=48)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--tolerance", type=float, default=0.02)
    arguments = parser.parse_args()
    if arguments.seeds < 2 or min(arguments.rows, arguments.test_rows) < 1:
        parser.error("--seeds must be at least 2, and --rows and --test-rows at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            difference = compare(arguments, Path(scratch))
    except (PrefloopError, FileNotFoundError) as error:
        sys.exit(f"Error: {error}")
    if difference < -arguments.tolerance:
        sys.exit(f"Failed: grouping lost more than {arguments.tolerance}.")


if __name__ == "__main__":
    main()
