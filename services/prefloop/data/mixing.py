"""Training data of several sources, whose rows are numbered one source after another."""

from collections.abc import Sequence

import numpy as np

from prefloop.data.splitting import Division, Indices
from prefloop.spec.data import SourceCounts
from prefloop.spec.preview import LengthReport


def source_of_row(sizes: Sequence[int]) -> Indices:
    return np.repeat(np.arange(len(sizes)), sizes)


def join_groups(groups: Sequence[Indices]) -> Indices:
    """A prompt is one group in all sources. An empty one's group is a position, which means nothing in another."""
    return np.concatenate([np.where(own < 0, own - (place << 40), own) for place, own in enumerate(groups)])


def repeated(train: Indices, sources: Indices, repeats: Sequence[int]) -> Indices:
    """Each training row as often as an epoch has it. `sources` is that of every row."""
    return np.repeat(train, np.asarray(repeats)[sources[train]])


def first_of_each_prompt(groups: Indices, indices: Indices) -> Indices:
    return np.sort(indices[np.unique(groups[indices], return_index=True)[1]])


def count_sources(
    division: Division, reports: Sequence[LengthReport], repeats: Sequence[int], scales: Sequence[float] = ()
) -> list[SourceCounts]:
    """`scales` says, for a source of which a sample was read, how many rows each of those stands for."""
    sources, scales = source_of_row([report.kept for report in reports]), scales or [1.0] * len(reports)
    trained, held_out = (
        np.rint(np.bincount(sources[side], minlength=len(reports)) * scales).astype(int).tolist()
        for side in (division.train, division.held_out)
    )
    epoch = max(np.dot(trained, repeats), 1)
    return [
        SourceCounts(
            unit=report.unit,
            read=round(report.rows * scales[place]),
            kept=round(report.kept * scales[place]),
            trained=trained[place],
            held_out=held_out[place],
            repeat=repeats[place],
            share=trained[place] * repeats[place] / epoch,
            approximate=scales[place] != 1,
        )
        for place, report in enumerate(reports)
    ]
