"""What an estimate knows of a job's data: its heaviest steps, and how many steps there are."""

import math
import random
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prefloop.data.mixing import count_sources, join_groups, repeated, source_of_row
from prefloop.data.splitting import Indices, replies_key, shuffled_order, split_rows
from prefloop.data.unpair import unpair
from prefloop.errors import DataError
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import Screen
from prefloop.rendering.tokens import Tokens
from prefloop.spec.data import SourceCounts
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds import dataset_kinds, unpairs
from prefloop.spec.preview import LengthReport
from prefloop.spec.rows import Row
from prefloop.spec.train import TrainSpec
from prefloop.storage.datasets import StoredDataset

Texts = tuple[Tokens, ...]
"""A row as tokens: (chosen, rejected), (completion,) or (prompt,)."""

_STEPS = 8
_ROWS_OF_A_STEP = 256
_READ_TOKENS = 4_000_000
_NEIGHBOURS = 16
_MOST_UNPAIRED = 50_000


class RowTable(Protocol):
    lengths: Indices
    groups: Indices

    def __getitem__(self, index: int) -> Texts: ...


@dataclass(frozen=True)
class KnownRows:
    """What is None is not at hand."""

    steps: list[list[Texts]] | None = None
    held_out: list[Texts] | None = None
    total_steps: int | None = None
    remark: str = ""
    sources: Mapping[str, SourceCounts] = field(default_factory=dict)
    """Of the training datasets that are at hand, by field."""
    split_warning: str | None = None
    loads: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    """The micro-batches that have been cut from them, since advice asks for the same ones again and again."""


def heaviest_steps(rows: RowTable, indices: Indices, spec: TrainSpec) -> list[list[Texts]]:
    """Of the first epoch: the step with the longest row, and those with the most tokens."""
    order = shuffled_order(rows.groups, indices, rows_per_prompt=spec.rows_per_prompt, seed=spec.seed, epoch=0)
    order = order[: spec.max_steps and spec.max_steps * spec.batch_size]
    starts, lengths = np.arange(0, len(order), spec.batch_size), rows.lengths[order]
    chosen = {
        int(lengths.argmax()) // spec.batch_size,
        *np.argsort(-np.add.reduceat(lengths, starts))[:_STEPS].tolist(),
    }
    return [longest_rows(rows, order[starts[step] : starts[step] + spec.batch_size]) for step in sorted(chosen)]


def longest_rows(rows: RowTable, indices: Indices) -> list[Texts]:
    """In their order. More of them would fill no larger micro-batch."""
    places = np.sort(np.argsort(-rows.lengths[indices], kind="stable")[:_ROWS_OF_A_STEP])
    return [rows[index] for index in indices[places].tolist()]


def read_rows(spec: JobSpec, datasets: Mapping[str, StoredDataset], renderer: Renderer, seconds: float) -> KnownRows:
    """Tokenise as much as `seconds` allows. `datasets` are those at hand, by the fields of `spec.datasets()`."""
    samples = {name: _read(spec, name, each, renderer, seconds / len(datasets)) for name, each in datasets.items()}
    samples = {name: sample for name, sample in samples.items() if sample.texts}
    evaluated = [samples.pop(name) for name, _ in spec.evaluation_datasets() if name in samples]
    held_out = None
    if evaluated and len(evaluated) == len(spec.data.eval_sets):
        held_out = [row for sample in evaluated for row in longest_rows(sample, np.arange(len(sample.texts)))]
    known = KnownRows(held_out=held_out, remark="Held-out rows are as long as in the data." if held_out else "")
    return _with_training(known, spec, samples) if samples and isinstance(spec, TrainingJob) else known


def _with_training(known: KnownRows, spec: TrainingJob, samples: Mapping[str, "_Sample"]) -> KnownRows:
    parts, repeats = list(samples.values()), [spec.data.sources[name].repeat for name in samples]
    table = _Table(
        [texts for part in parts for texts in part.texts],
        np.concatenate([part.lengths for part in parts]),
        join_groups([part.groups for part in parts]),
    )
    keys, scales = np.concatenate([part.replies_keys for part in parts]), [part.scale for part in parts]
    division = split_rows(table.groups, keys, spec.data, spec.train.seed)
    counts = dict(zip(samples, count_sources(division, [part.report for part in parts], repeats, scales), strict=True))
    if len(samples) < len(spec.data.sources):  # a source that is not at hand may have the longest rows
        unsure = {"share": None} | ({"approximate": True} if spec.data.eval_split == "exact" else {})
        return replace(known, sources={name: each.model_copy(update=unsure) for name, each in counts.items()})
    rows, is_whole = sum(each.trained * each.repeat for each in counts.values()), set(scales) == {1}
    remark = f"Rows are as long as in the data, of which {rows:,} are trained on."
    if not is_whole:
        remark = f"Rows are as long as in a sample of the data, with its largest. About {rows:,} are trained on."
    train = repeated(division.train, source_of_row([len(part.texts) for part in parts]), repeats)
    # A sample's first steps are not the job's.
    order = spec.train if is_whole else spec.train.model_copy(update={"max_steps": None})
    return KnownRows(
        heaviest_steps(table, train, order),
        known.held_out if spec.data.eval else longest_rows(table, division.held_out),
        spec.train.epochs * math.ceil(rows / spec.train.batch_size),
        remark,
        counts,
        division.warning() if is_whole and division.lent is not None else None,
    )


def count_steps(spec: JobSpec, datasets: Mapping[str, StoredDataset]) -> int | None:
    """Without a tokenizer: as if no row were too long, and each prompt had as many rows."""
    if not isinstance(spec, TrainingJob) or spec.data.sources.keys() - datasets.keys():
        return None
    rows = sum(_count_rows(spec, datasets[name]) * source.repeat for name, source in spec.data.sources.items())
    kept = rows if spec.data.eval else max(round(rows * (1 - spec.data.eval_fraction)), 1)
    return spec.train.epochs * math.ceil(kept / spec.train.batch_size)


def _count_rows(spec: JobSpec, dataset: StoredDataset) -> int:
    if not unpairs(spec, dataset.kind):
        return dataset.report.prompts if spec.prompt_sampling() else len(dataset)
    with tempfile.TemporaryDirectory(prefix="prefloop-") as scratch:
        return len(unpair(dataset, Path(scratch, "labels")))


@dataclass
class _Table:
    texts: list[Texts]
    lengths: Indices
    groups: Indices

    def __getitem__(self, index: int) -> Texts:
        return self.texts[index]


@dataclass
class _Sample(_Table):
    replies_keys: Indices
    report: LengthReport
    scale: float
    """How many of the job's rows each of these stands for."""


def _read(spec: JobSpec, name: str, dataset: StoredDataset, renderer: Renderer, seconds: float) -> _Sample:
    try:
        if dataset.kind not in (kinds := dataset_kinds(spec)):
            raise DataError(f"It holds {dataset.kind}, and a {spec.kind} job needs {' or '.join(kinds)}.")
        if not unpairs(spec, dataset.kind):
            return _tokenize(spec, dataset, renderer, seconds, split_pairs=False)
        if len(dataset) > _MOST_UNPAIRED:  # that takes a pass over them all
            return _tokenize(spec, dataset, renderer, seconds, split_pairs=True)
        with tempfile.TemporaryDirectory(prefix="prefloop-") as scratch:
            return _tokenize(spec, unpair(dataset, Path(scratch, "labels")), renderer, seconds, split_pairs=False)
    except DataError as error:
        raise DataError(f"{name}: {error.message}", param=name) from error


def _tokenize(spec: JobSpec, dataset: StoredDataset, renderer: Renderer, seconds: float, split_pairs: bool) -> _Sample:
    screen = Screen.ahead_of(spec, dataset, renderer, _NEIGHBOURS)
    entries, tokens, deadline = [], 0, time.monotonic() + seconds
    for batch in screen.batches(_largest_first(dataset)):
        entries += batch
        tokens += sum(len(text.ids) for entry in batch for text in entry.texts)
        if screen.rows_read > 2 * _NEIGHBOURS and (tokens > _READ_TOKENS or time.monotonic() > deadline):
            break
    rows = [
        (texts, entry)
        for entry in sorted(entries, key=lambda entry: entry.index)
        for texts in (zip(entry.texts) if split_pairs else [entry.texts])
    ]
    whole = dataset.report.prompts if spec.prompt_sampling() else len(dataset)
    report = screen.report()
    return _Sample(
        [texts for texts, _ in rows],
        np.array([max(len(text.ids) for text in texts) for texts, _ in rows], np.int64),
        np.array([entry.group for _, entry in rows], np.int64),
        np.array([replies_key(entry.row) for _, entry in rows], np.int64),
        report.model_copy(update={"rows": 2 * report.rows, "kept": 2 * report.kept}) if split_pairs else report,
        1 if screen.rows_read == len(dataset) else whole / report.rows,
    )


def _largest_first(dataset: StoredDataset) -> Iterator[tuple[int, Row]]:
    """The rest follow at random, in runs of neighbours, since those often share a prompt."""
    largest, starts = dataset.largest(_NEIGHBOURS), range(0, len(dataset), _NEIGHBOURS)
    yield from ((index, dataset[index]) for index in largest)
    for start in random.Random(0).sample(starts, len(starts)):
        run = range(start, min(start + _NEIGHBOURS, len(dataset)))
        yield from ((index, dataset[index]) for index in run if index not in largest)
