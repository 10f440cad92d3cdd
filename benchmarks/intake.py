"""Peak memory and CPU time of the intake, by file format and number of rows.

python benchmarks/intake.py --rows 100000 1000000 --formats jsonl csv
"""

import argparse
import csv
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from prefloop.data.intake import ingest_file
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.datasets import StoredDataset

FILLER = "and so the text goes on for a little while, as replies do. " * 3


def pairs(count: int) -> Iterator[dict[str, Any]]:
    for index in range(count):
        yield {"prompt": f"Ask {index // 2} {FILLER}", "chosen": f"Yes {index} {FILLER}", "rejected": f"No {FILLER}"}


def oasst_messages(count: int) -> Iterator[dict[str, Any]]:
    for index, pair in enumerate(pairs(count)):
        root = f"m{index}"
        yield {"message_id": root, "parent_id": None, "role": "prompter", "text": pair["prompt"], "rank": None}
        for rank, part in enumerate(("chosen", "rejected")):
            yield {"message_id": root + part, "parent_id": root, "role": "assistant", "text": pair[part], "rank": rank}


def write_file(path: Path, file_format: str, count: int) -> None:
    records = oasst_messages(count) if file_format == "oasst" else pairs(count)
    if file_format == "parquet":
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(path, pyarrow.Table.from_pylist(list(pairs(1))).schema) as writer:
            while batch := list(islice(records, 100_000)):
                writer.write_table(pyarrow.Table.from_pylist(batch))
        return
    with path.open("w", newline="") as file:
        if file_format == "csv":
            table = csv.DictWriter(file, ["prompt", "chosen", "rejected"])
            table.writeheader()
            table.writerows(records)
        elif file_format == "json":
            file.writelines(("," if index else "[") + json.dumps(record) for index, record in enumerate(records))
            file.write("]")
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)


def measure(step: str, scratch: Path) -> tuple[int, float, float]:
    """Rows made, CPU seconds and the process's peak resident MB."""
    start = time.process_time()
    if step == "unpair":
        from prefloop.data.unpair import unpair

        dataset = unpair(StoredDataset(scratch / "pairs"), scratch / "labels")
    else:
        dataset = ingest_file(scratch / "file", scratch / "pairs", IntakeOptions())
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return len(dataset), time.process_time() - start, peak_bytes / 1e6


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=["jsonl", "json", "csv", "parquet", "oasst"], default=["jsonl"])
    parser.add_argument("--unpair", action="store_true", help="also turn the pairs into labels")
    arguments = parser.parse_args()
    print("| step | file MB | rows made | CPU seconds | peak MB |\n|---|---|---|---|---|")
    for file_format in arguments.formats:
        for count in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder)
                in_fresh_process(write_file, scratch / "file", file_format, count)
                size = (scratch / "file").stat().st_size / 1e6
                for step in [file_format, "unpair"] if arguments.unpair else [file_format]:
                    rows, seconds, peak = in_fresh_process(measure, step, scratch)
                    print(f"| {step} | {size:,.0f} | {rows:,} | {seconds:.1f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
