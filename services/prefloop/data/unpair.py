"""Pairs as labels, for KTO."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from prefloop.data.identity import context_hash, prompt_hash, reply_key
from prefloop.data.intake import encode_row
from prefloop.data.tally import Tally
from prefloop.errors import DataError
from prefloop.spec.report import DatasetReport, Unpairing
from prefloop.spec.rows import LabelRow, PairRow, PromptRow
from prefloop.storage.datasets import StoredDataset, write_dataset


def unpair(dataset: StoredDataset, destination: Path) -> StoredDataset:
    """One row for each distinct completion of a prompt: desirable if it won more often than it lost.

    Labelling each pair by itself would call B both good and bad in A > B > C. Here A is desirable, C is undesirable,
    and B, which won as often as it lost, is left out. Rows keep their order and their lines in the user's file.
    """
    if dataset.kind != "pairs":
        raise DataError(f"Only pairs can be unpaired, and this dataset holds {dataset.kind}.")
    verdicts, counts = _verdicts(dataset)
    if not verdicts.any():
        raise DataError("Every reply wins as often as it loses, so none can be labelled. Remove the reversed pairs.")
    tally = Tally()

    def rows() -> Iterator[tuple[int, bytes]]:
        for index, pair in enumerate(_pairs(dataset)):
            for completion, verdict in zip((pair.chosen, pair.rejected), verdicts[index].tolist(), strict=True):
                if verdict:
                    shared = {name: getattr(pair, name) for name in PromptRow.model_fields}
                    row = LabelRow(**shared, completion=completion, label=verdict > 0)
                    tally.add(dataset.line(index), row)
                    yield dataset.line(index), encode_row(row)

    def report() -> DatasetReport:
        origin = dataset.report.origin
        made = DatasetReport(kind="labels", shape="unpaired", origin=origin, records=len(dataset), rows=tally.rows)
        tally.fill(made)
        made.unpairing = counts
        made.notes = [
            f"{counts.pairs:,} pairs became {made.rows:,} labelled rows. {counts.repeats_merged:,} repeats of a reply "
            f"were merged. Of the replies that both won and lost, {counts.mixed_labelled:,} were labelled by which "
            f"they did more often, and {counts.mixed_dropped:,} did both equally often and were left out."
        ]
        return made

    return write_dataset(destination, rows(), report)


def _pairs(dataset: StoredDataset) -> Iterator[PairRow]:
    return (row for row in dataset if isinstance(row, PairRow))


def _verdicts(dataset: StoredDataset) -> tuple[np.ndarray, Unpairing]:
    """[pairs, 2]: +1 or -1 at each labelled completion's first appearance, and 0 elsewhere."""
    hashes = array("q")
    for pair in _pairs(dataset):
        context = context_hash(prompt_hash(pair.prompt), pair)
        hashes.extend((hash((context, reply_key(pair.chosen))), hash((context, reply_key(pair.rejected)))))
    _, first, completion = np.unique(hashes, return_index=True, return_inverse=True)
    wins = np.bincount(completion[0::2], minlength=len(first))
    losses = np.bincount(completion[1::2], minlength=len(first))
    verdicts = np.zeros(len(hashes), dtype=np.int8)
    verdicts[first] = np.sign(wins - losses)
    counts = Unpairing(
        pairs=len(dataset),
        repeats_merged=len(hashes) - len(first),
        mixed_labelled=int(((wins > 0) & (losses > 0) & (wins != losses)).sum()),
        mixed_dropped=int((wins == losses).sum()),
    )
    return verdicts.reshape(-1, 2), counts
