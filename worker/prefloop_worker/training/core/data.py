"""A job's data: fetched, tokenised, and split by prompt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from prefloop.data.hub import ingest_hub
from prefloop.data.mixing import count_sources, first_of_each_prompt, repeated
from prefloop.data.splitting import Division, replies_key, split_rows
from prefloop.data.unpair import unpair
from prefloop.errors import DataError, InvalidInput, PrefloopError
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.rendering.screening import shared_prompts
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.kinds import dataset_kinds, unpairs
from prefloop.spec.train import GenerationSpec
from prefloop.storage.datasets import StoredDataset, open_dataset
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.mixed_rows import AnyRows, MixedRows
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
        keyed = replace(self, facts={**self.facts, _REPLIES_KEY: replies_key})
        sources = {field: keyed._load(field, source.dataset) for field, source in spec.sources.items()}
        rows = MixedRows(sources) if spec.is_mix else sources["data.train"]
        division = split_rows(rows.groups, rows.facts[_REPLIES_KEY], spec, seed)
        if self.sampling:  # two sources may have one prompt, which is still answered once
            held_out = Split("eval", rows, first_of_each_prompt(rows.groups, division.held_out))
        else:
            held_out = Split("eval", rows, division.held_out)
        train = Split("train", rows, division.train)
        if isinstance(rows, MixedRows):
            repeats = [source.repeat for source in spec.sources.values()]
            self._report_sources(sources, division, repeats)
            train = Split("train", rows, repeated(division.train, rows.sources, repeats))
        if spec.eval is not None:
            evaluation = self.evaluation_splits(seed)
            for split in evaluation:
                self._warn_of_overlap(train, split)
            return train, evaluation
        if spec.eval_fraction:
            self._report_division(_whole("training", rows), division)
        return train, [held_out.sample(self.context.task.spec.evaluation.max_rows, seed)] if len(held_out) else []

    def evaluation_splits(self, seed: int) -> list[Split]:
        spec = self.context.task.spec
        sets = zip(spec.data.eval_sets, spec.evaluation_datasets(), strict=True)
        return [_whole(name, self._load(*named)).sample(spec.evaluation.max_rows, seed) for name, named in sets]

    def prompts_of(self, split: Split) -> Split:
        """The distinct prompts of a split whose rows have replies.

        They come from those rows themselves: a second split of the dataset's prompts could differ from the first once
        rows have been dropped, and so hand over prompts that were trained on.
        """
        rows, firsts = split.rows, first_of_each_prompt(split.rows.groups, split.indices).tolist()
        if not isinstance(rows, MixedRows):
            return _whole(split.name, self._prompts(f"`{split.name}`", rows, firsts))
        wanted: dict[tuple[str, TokenizedRows], list[int]] = {}
        for field, source, index in map(rows.locate, firsts):
            wanted.setdefault((field, source), []).append(index)
        prompts, drops = {}, self.context.task.spec.data.long_rows == "drop"
        for place, ((field, source), indices) in enumerate(wanted.items(), 1):
            try:
                prompts[field] = self._prompts(f"`{split.name}` from {field}", source, indices)
            except DataError as error:
                # A source whose few held-out prompts are all too long is no fault while another has some.
                all_dropped = drops and error.param == "generation.max_prompt_length"
                if not all_dropped or (not prompts and place == len(wanted)):
                    raise DataError(f"{field}: {error.message}", param=error.param, code=error.code) from error
                self.context.report.info("prompts_prepared", f"Every held-out prompt of {field} is too long to answer.")
        return _whole(split.name, MixedRows(prompts))

    def _prompts(self, name: str, rows: TokenizedRows, indices: list[int]) -> TokenizedRows:
        with self.context.devices.main_first():
            prompts = self._tokenizer()(rows.dataset, only=rows.row_index[indices].tolist())
        if (lengths := prompts.report).cut or lengths.dropped or lengths.escaped:
            message = f"Prompts of {name} for sampling replies: {lengths.sentence()}"
            self.context.report.info("prompts_prepared", message, **lengths.model_dump())
        return prompts

    def _report_division(self, whole: Split, division: Division) -> None:
        report, (train, held_out, lent) = self.context.report, division
        if not len(held_out):
            report.warn(
                "no_evaluation",
                "All rows have one prompt, so none can be held out, and neither a judge nor early stopping takes "
                "effect. Give `data.eval` to evaluate.",
            )
            return
        message = f"Holding out {len(held_out):,} of {len(whole):,} rows, by prompt, for evaluation."
        report.info("data_split", message, train_rows=len(train), eval_rows=len(held_out))
        if lent is not None:
            report.warn("split_not_stable", division.warning(f"the prompt at {whole.place(lent)}"))

    def _report_sources(self, sources: dict[str, TokenizedRows], division: Division, repeats: list[int]) -> None:
        reports = [rows.report for rows in sources.values()]
        for field, counts in zip(sources, count_sources(division, reports, repeats), strict=True):
            say = self.context.report.info if counts.trained else self.context.report.warn
            say(
                "data_mixed", f"{field}: {counts.sentence()}", field=field, **counts.model_dump(exclude={"approximate"})
            )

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

    def _load(self, field: str, source: str | HubDataset) -> TokenizedRows:
        context, tokenize = self.context, self._tokenizer()
        try:
            with context.devices.main_first():
                rows = tokenize(self._stored(field, source))
        except InvalidInput as error:
            raise DataError(f"{field}: {error.message}", param=field, code=error.code) from error
        except PrefloopError as error:
            if not field.startswith("data.train.mix"):
                raise
            raise type(error)(f"{field}: {error.message}", param=field, code=error.code) from error
        lengths = rows.report
        say = context.report.warn if lengths.is_altered else context.report.info
        say("data_prepared", f"{field}: {lengths.sentence()}", field=field, **lengths.model_dump())
        return rows

    def _stored(self, field: str, source: str | HubDataset) -> StoredDataset:
        context = self.context
        if isinstance(source, str):
            dataset = open_dataset(context.storage, source, context.report.alive)
        else:
            dataset = self._made_once(f"hub-{field}", lambda folder: ingest_hub(source, folder, context.settings))
            report = dataset.report
            message = f"{field}: read {report.rows:,} rows from {source.hub}, and skipped {report.skipped:,}."
            context.report.info("data_read", message, field=field, report=report.model_dump(mode="json"))
        if dataset.kind not in (kinds := dataset_kinds(context.task.spec)):
            raise DataError(
                f"This dataset holds {dataset.kind}, and a {context.task.spec.kind} job needs {' or '.join(kinds)}. "
                "Choose another dataset or job kind."
            )
        return self._as_labels(field, dataset) if unpairs(context.task.spec, dataset.kind) else dataset

    def _made_once(self, name: str, make: Callable[[Path], StoredDataset]) -> StoredDataset:
        """Other nodes and later attempts read these very rows, whatever becomes of their source."""
        storage, folder, pulse = self.context.storage, self.context.cache / name, self.context.report.alive
        if not storage.exists(folder):
            storage.uncache(folder)
            make(folder)
            storage.commit(folder, pulse=pulse)
        return open_dataset(storage, folder, pulse)

    def _as_labels(self, field: str, pairs: StoredDataset) -> StoredDataset:
        labels, report = self._made_once(f"converted-{field}", partial(unpair, pairs)), self.context.report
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


def _whole(name: str, rows: AnyRows) -> Split:
    return Split(name, rows, np.arange(len(rows)))
