"""A job's data: fetched, tokenised, and split by prompt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from prefloop.data.splitting import replies_key, split_rows
from prefloop.data.unpair import unpair
from prefloop.errors import DataError, InvalidInput
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.rendering.screening import shared_prompts
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.kinds import dataset_kinds, unpairs
from prefloop.spec.train import GenerationSpec
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import Layout
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.hub_data import ingest_hub
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts, TokenizedRows, tokenize_dataset

_REPLIES_KEY = "replies_key"


@dataclass(frozen=True)
class DataSource:
    """Turns the datasets that a spec names into tokens. With `sampling` the rows are the distinct prompts."""

    context: Context
    renderer: Renderer
    sampling: GenerationSpec | None
    facts: Facts

    def training_splits(self, spec: TrainingData, seed: int) -> tuple[Split, list[Split]]:
        """The training rows, and the evaluation sets, of which there may be none."""
        train = replace(self, facts={**self.facts, _REPLIES_KEY: replies_key})._load("data.train", "train", spec.train)
        if spec.eval is not None:
            evaluation = self.evaluation_splits(seed)
            for split in evaluation:
                self._warn_of_overlap(train, split)
            return train, evaluation
        most = self.context.task.spec.evaluation.max_rows
        kept, held_out, lent = division = split_rows(train.rows.groups, train.fact(_REPLIES_KEY), spec, seed)
        if lent is not None:
            prompt = f"the prompt at {train.rows.report.position} {train.line(lent):,}"
            self.context.report.warn("split_not_stable", division.warning(prompt))
        if not len(held_out):
            if spec.eval_fraction:
                message = "All rows have one prompt, so none can be held out. Give `data.eval` to evaluate."
                self.context.report.warn("no_evaluation", message)
            return train, []
        message = f"Holding out {len(held_out):,} of {len(train):,} rows, by prompt, for evaluation."
        self.context.report.info("data_split", message, train_rows=len(kept), eval_rows=len(held_out))
        return Split("train", train.rows, kept), [Split("eval", train.rows, held_out).sample(most, seed)]

    def evaluation_splits(self, seed: int) -> list[Split]:
        spec = self.context.task.spec
        fields = [field for field, _ in spec.datasets() if field != "data.train"]
        sets = zip(fields, spec.data.eval_sets.items(), strict=True)
        return [self._load(field, *named).sample(spec.evaluation.max_rows, seed) for field, named in sets]

    def prompts_of(self, split: Split) -> Split:
        """The distinct prompts of a split whose rows have replies.

        They come from those rows themselves: a second split of the dataset's prompts could differ from the first once
        rows have been dropped, and so hand over prompts that were trained on.
        """
        firsts = split.indices[np.unique(split.rows.groups[split.indices], return_index=True)[1]]
        with self.context.devices.main_first():
            prompts = self._tokenizer()(split.rows.dataset, only=np.sort(split.rows.row_index[firsts]).tolist())
        if (lengths := prompts.report).cut or lengths.dropped or lengths.escaped:
            message = f"Prompts of `{split.name}` for sampling replies: {lengths.sentence()}"
            self.context.report.info("prompts_prepared", message, **lengths.model_dump())
        return Split(split.name, prompts, np.arange(len(prompts)))

    def _tokenizer(self) -> Callable[..., TokenizedRows]:
        context, sampling = self.context, self.sampling
        return partial(
            tokenize_dataset,
            renderer=self.renderer,
            cache=context.cache,
            long_rows=context.task.spec.data.long_rows,
            prompt_limit=generation_prompt_limit(sampling, self.renderer) if sampling else None,
            system=sampling.system_prompt if sampling else None,
            turns=context.task.spec.trained_turns(),
            facts=self.facts,
            pulse=context.pulse if context.devices.is_main else lambda: None,
        )

    def _load(self, field: str, name: str, source: str | HubDataset) -> Split:
        context, tokenize = self.context, self._tokenizer()
        try:
            with context.devices.main_first():
                rows = tokenize(self._stored(field, source))
        except InvalidInput as error:
            raise DataError(f"{field}: {error.message}", param=field, code=error.code) from error
        lengths = rows.report
        say = context.report.warn if lengths.is_altered else context.report.info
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
        return self._as_labels(field, dataset) if unpairs(context.task.spec, dataset.kind) else dataset

    def _as_labels(self, field: str, pairs: StoredDataset) -> StoredDataset:
        folder, report = self.context.cache / f"converted-{field}", self.context.report
        labels = StoredDataset(folder) if folder.exists() else unpair(pairs, folder)
        counts = labels.report.unpairing
        assert counts is not None
        say = report.warn if counts.mixed_dropped else report.info
        say("data_unpaired", " ".join(labels.report.notes), rows=len(labels), **counts.model_dump())
        return labels

    def _warn_of_overlap(self, train: Split, evaluation: Split) -> None:
        if count := shared_prompts(train.rows.groups, evaluation.rows.groups[evaluation.indices]):
            self.context.report.warn(
                "eval_overlap",
                f"{count:,} prompts of the evaluation set `{evaluation.name}` are also in the training data, so its "
                "figures will flatter the model. Remove them from one of the two.",
                prompts=count,
            )
