"""KTO's data: labelled rows, from pairs if need be, and the held-out prompts to sample replies to."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from prefloop.data.intake import encode_row
from prefloop.data.unpair import unpair
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.spec.kinds.kto import KtoJob
from prefloop.storage.datasets import StoredDataset, write_dataset
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource, Split
from prefloop_worker.training.core.tokenized import tokenize_dataset


def labelled_splits(context: Context, spec: KtoJob, renderer: Renderer) -> tuple[Split, list[Split]]:
    """The training rows, and the evaluation sets, of which there may be none."""
    source = DataSource(context, renderer, convert=partial(_as_labels, context))
    return source.training_splits(spec.data, spec.train.seed)


def _as_labels(context: Context, dataset: StoredDataset, folder: Path) -> StoredDataset:
    if dataset.kind == "labels":
        return dataset
    labels = StoredDataset(folder) if folder.exists() else unpair(dataset, folder)
    counts = labels.report.unpairing
    assert counts is not None
    say = context.report.warn if counts.mixed_dropped else context.report.info
    say("data_unpaired", " ".join(labels.report.notes), rows=len(labels), **counts.model_dump())
    return labels


def held_out_prompts(context: Context, spec: KtoJob, renderer: Renderer, split: Split) -> Split:
    """The distinct prompts of `split`, rendered for sampling.

    They come from the held-out rows themselves: a second split of the dataset's prompts could differ from the first
    once rows have been dropped, and so hand over prompts that were trained on.
    """
    with context.devices.main_first():
        prompts = tokenize_dataset(
            _first_row_of_each_prompt(split, context.cache),
            renderer,
            context.cache,
            long_rows=spec.data.long_rows,
            prompt_limit=generation_prompt_limit(spec.generation, renderer),
            system=spec.generation.system_prompt,
        )
    if (lengths := prompts.report).cut or lengths.dropped:
        message = f"Prompts of `{split.name}` for sampling replies: {lengths.sentence()}"
        context.report.info("prompts_prepared", message, **lengths.model_dump())
    return Split(split.name, prompts, np.arange(len(prompts)))


def _first_row_of_each_prompt(split: Split, cache: Path) -> StoredDataset:
    dataset = split.rows.dataset
    firsts = split.indices[np.unique(split.rows.groups[split.indices], return_index=True)[1]]
    positions = np.sort(split.rows.row_index[firsts])
    folder = cache / f"held-out-{hashlib.sha256(dataset.digest.encode() + positions.tobytes()).hexdigest()[:32]}"
    if folder.exists():
        return StoredDataset(folder)
    rows = ((dataset.line(position), encode_row(dataset[position])) for position in positions.tolist())
    return write_dataset(folder, rows, lambda: dataset.report.model_copy(update={"rows": len(positions)}))
