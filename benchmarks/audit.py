"""How many of the labels that were flipped on purpose `datasets audit` lists first, on the embedded platform.

    python -m benchmarks.audit PAIRS_FILE [--share 0.05] [--first 100]

The reward model is trained on the flipped file itself, as a user's would be. The exit status is 1 if the first rows are
not six times as rich in flips as chance.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from prefloop.cli.launcher import running_platform
from prefloop.client import Client
from prefloop.errors import PrefloopError
from prefloop.spec.rows import PairRow, reply_text

TARGET_RATIO = 6


def flip(rows: list[PairRow], share: float, seed: int) -> set[int]:
    """Swap the sides of some rows in place, and return their lines."""
    places = random.Random(seed).sample(range(len(rows)), round(share * len(rows)))
    for place in places:
        rows[place].chosen, rows[place].rejected = rows[place].rejected, rows[place].chosen
    return {place + 1 for place in places}


def by_length(rows: Sequence[PairRow]) -> list[int]:
    """The lines in the order in which "the reply with more words wins" contradicts them."""
    leads = [len(reply_text(row.chosen).split()) - len(reply_text(row.rejected).split()) for row in rows]
    return sorted(range(1, len(rows) + 1), key=lambda line: leads[line - 1])


def train(client: Client, dataset: str, arguments: argparse.Namespace) -> str:
    spec = {
        "kind": "reward_model",
        "name": "auditor",
        "model": {"base": arguments.model},
        "data": {"train": dataset, "eval_fraction": 0, "max_length": arguments.max_length},
        "train": {"epochs": 1, "batch_size": 48, "learning_rate": 1e-4, "seed": arguments.seed},
    }
    return client.wait(client.submit(spec)).name


def measure(arguments: argparse.Namespace, home: Path) -> float:
    """Prints the table, and returns the audit's ratio to chance."""
    with running_platform(home) as platform, Client(platform.url) as client:
        rows = list(map(PairRow.model_validate, client.rows(client.upload(arguments.pairs))))
        flipped = flip(rows, arguments.share, arguments.seed)
        dataset = client.upload(rows)
        model = train(client, dataset.id, arguments)
        started = time.perf_counter()
        audit = client.audit(dataset, model, limit=arguments.first)
        seconds = time.perf_counter() - started
    print(f"{len(flipped)} of {len(rows):,} pairs flipped; {arguments.model} was trained on {audit.trained_on:,}.")
    print(f"The audit took {seconds:.0f} s on {os.cpu_count()} cores, and contradicts {audit.contradicted:,} pairs.\n")
    chance = arguments.first * len(flipped) / len(rows)
    orders = {"the audit": [row.line for row in audit.findings], "the longer reply wins": by_length(rows)}
    found = {name: len(flipped.intersection(lines[: arguments.first])) for name, lines in orders.items()}
    print(f"| order | flips in the first {arguments.first} | times chance |\n|---|---|---|")
    for name, count in found.items():
        print(f"| {name} | {count} | {count / chance:.1f} |")
    return found["the audit"] / chance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path, help="Pairs whose labels are taken to be right.")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--share", type=float, default=0.05, help="Of the labels, to flip.")
    parser.add_argument("--first", type=int, default=100, help="How many of the audit's rows are read.")
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not 0 < arguments.share < 1 or arguments.first < 1:
        parser.error("--share must lie between 0 and 1, and --first be at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            ratio = measure(arguments, Path(scratch))
    except PrefloopError as error:
        sys.exit(f"Error: {error}")
    if ratio < TARGET_RATIO:
        sys.exit(f"Failed: the target is {TARGET_RATIO} times chance.")


if __name__ == "__main__":
    main()
