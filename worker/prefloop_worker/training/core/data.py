"""A job's data: fetched, tokenised, and split by prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from prefloop.data.hub import ingest_hub
from prefloop.errors import DataError, InvalidInput
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import shared_prompts
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.kinds import dataset_kinds
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import Layout
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import shuffled_order, split_by_prompt
from prefloop_worker.training.core.tokenized import TokenizedRows, tokenize_dataset

Convert = Callable[[StoredDataset, Path], StoredDataset]


@dataclass(frozen=True)
class Split:
    """Some rows of a tokenised dataset."""

    name: str
    rows: TokenizedRows
    indices: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)

    def sample(self, size: int | None, seed: int) -> "Split":
        """At most `size` rows, always the same ones, with whole prompts as far as they fit."""
        if size is None or len(self) <= size:
            return self
        order = shuffled_order(self.rows.groups, self.indices, rows_per_prompt=8, seed=seed, epoch=0)
        return Split(self.name, self.rows, np.sort(order[:size]))


@dataclass(frozen=True)
class DataSource:
    """Turns the datasets that a spec names into tokens.

    With `prompt_limit` the rows are prompts to sample from. `convert` derives one dataset from another, given a
    folder for the result, which exists already if an earlier attempt has filled it.
    """

    context: Context
    renderer: Renderer
    prompt_limit: int | None = None
    system: str | None = None
    convert: Convert | None = None

    def training_splits(self, spec: TrainingData, seed: int) -> tuple[Split, list[Split]]:
        """The training rows, and the evaluation sets, of which there may be none."""
        train = self._load("data.train", "train", spec.train)
        if spec.eval is not None:
            evaluation = self.evaluation_splits(seed)
            for split in evaluation:
                self._warn_of_overlap(train, split)
            return train, evaluation
        kept, held_out = split_by_prompt(train.rows.groups, spec.eval_fraction, seed)
        if not len(held_out):
            if spec.eval_fraction:
                message = "All rows have one prompt, so none can be held out. Give `data.eval` to evaluate."
                self.context.report.warn("no_evaluation", message)
            return train, []
        message = f"Holding out {len(held_out):,} of {len(train):,} rows, by prompt, for evaluation."
        self.context.report.info("data_split", message, train_rows=len(kept), eval_rows=len(held_out))
        return Split("train", train.rows, kept), [self._limited(Split("eval", train.rows, held_out), seed)]

    def evaluation_splits(self, seed: int) -> list[Split]:
        spec = self.context.task.spec
        fields = [field for field, _ in spec.datasets() if field != "data.train"]
        sets = zip(fields, spec.data.eval_sets.items(), strict=True)
        return [self._limited(self._load(field, name, source), seed) for field, (name, source) in sets]

    def _limited(self, split: Split, seed: int) -> Split:
        return split.sample(self.context.task.spec.evaluation.max_rows, seed)

    def _load(self, field: str, name: str, source: str | HubDataset) -> Split:
        context = self.context
        try:
            with context.devices.main_first():
                rows = tokenize_dataset(
                    self._stored(field, source),
                    self.renderer,
                    context.cache,
                    long_rows=context.task.spec.data.long_rows,
                    prompt_limit=self.prompt_limit,
                    system=self.system,
                    on_progress=context.pulse if context.devices.is_main else None,
                )
        except InvalidInput as error:
            raise DataError(f"{field}: {error.message}", param=field, code=error.code) from error
        lengths = rows.report
        say = context.report.warn if lengths.kept < lengths.rows or lengths.replies_cut else context.report.info
        say("data_prepared", f"{field}: {lengths.sentence()}", field=field, **lengths.model_dump())
        return Split(name, rows, np.arange(len(rows)))

    def _stored(self, field: str, source: str | HubDataset) -> StoredDataset:
        context = self.context
        if isinstance(source, str):
            dataset = StoredDataset(Layout(context.settings.artifact_dir).dataset(source))
        else:
            folder = context.cache / f"hub-{field}"
            dataset = StoredDataset(folder) if folder.exists() else ingest_hub(source, folder, context.settings)
            report = dataset.report
            message = f"{field}: read {report.rows:,} rows from {source.hub}, and skipped {report.skipped:,}."
            context.report.info("data_read", message, field=field, report=report.model_dump(mode="json"))
        if dataset.kind not in (kinds := dataset_kinds(context.task.spec)):
            raise DataError(
                f"This dataset holds {dataset.kind}, and a {context.task.spec.kind} job needs {' or '.join(kinds)}. "
                "Choose another dataset or job kind."
            )
        return self.convert(dataset, context.cache / f"converted-{field}") if self.convert else dataset

    def _warn_of_overlap(self, train: Split, evaluation: Split) -> None:
        if count := shared_prompts(train.rows.groups, evaluation.rows.groups[evaluation.indices]):
            self.context.report.warn(
                "eval_overlap",
                f"{count:,} prompts of the evaluation set `{evaluation.name}` are also in the training data, so its "
                "figures will flatter the model. Remove them from one of the two.",
                prompts=count,
            )
