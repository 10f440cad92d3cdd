"""What comparing two models takes, whatever their kind: the same rows for both, and knowing who has seen them."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from prefloop.checks.exposure import TrainedPrompts, TrainingDataReader, exposure_key
from prefloop.errors import DataError
from prefloop.intervals import TAIL
from prefloop.modeling.loading.trainable import NetworkType
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.pretrained import load_config, read_window
from prefloop.rendering.renderer import Renderer
from prefloop.spec.model import ModelSpec
from prefloop.spec.preview import LengthReport
from prefloop.spec.train import GenerationSpec
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model, weights_source
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import load_finished
from prefloop_worker.training.core.pins import require_same_model
from prefloop_worker.training.core.row_sets import RowSet, in_common
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts, NoRowsLeft


@dataclass(frozen=True)
class Contestant:
    source: ModelSource
    renderer: Renderer
    spec: ModelSpec

    @classmethod
    def find(cls, context: Context, name: str, max_length: int | None) -> "Contestant":
        """A model as it is served, with its own tokenizer and template, in the job's precision.

        `max_length` replaces its own limit, as far as its window allows.
        """
        job = context.task.spec.model
        spec = ModelSpec(base=name, dtype=job.dtype, attention=job.attention, packing=job.packing)
        with context.devices.main_first():
            source = resolve_model(name, context.settings)
            window = read_window(load_config(weights_source(source, context.settings)))
            max_length = max_length and min(max_length, window or max_length)
            renderer = load_renderer(source, context.settings, spec, max_length=max_length, finished=True)
        require_same_model(context, "baseline", source, renderer)
        return cls(source, renderer, spec)

    def load(self, context: Context, load: Callable[..., NetworkType]) -> NetworkType:
        """Only one is in memory at a time, if the caller has let go of the other."""
        gc.collect()  # a fused layer and its forward refer to each other
        torch.cuda.empty_cache()
        return load_finished(context, load, self.source, self.renderer, self.spec)

    def sampling(self, generation: GenerationSpec) -> GenerationSpec:
        """Unless the job gives a system prompt, a model has the one that it was trained with."""
        if generation.system_prompt is not None or self.source.manifest is None:
            return generation
        return generation.model_copy(update={"system_prompt": self.source.manifest.system_prompt})


@dataclass(frozen=True)
class Contest:
    context: Context
    model: Contestant
    baseline: Contestant
    seed: int
    step: int = 0
    tail: float = TAIL

    def pair_up(
        self, splits: Sequence[Split], generation: GenerationSpec | None, facts: Facts
    ) -> tuple[list[Split], list[Split]]:
        """The model's `splits`, and the same rows as the baseline reads them, without those that it cannot read.

        Only the first set decides a gate, so there another may be left out whole.
        """
        is_gate, paired = self.context.task.gate is not None, []
        for split in splits:
            try:
                paired.append(self._pair_up(split, generation, facts))
            except NoRowsLeft as error:
                message = f"{self.baseline.source.name} can read no row of `{split.name}`: {_cause(error.report)}."
                if not (is_gate and paired):
                    field = "promote" if is_gate else "baseline"
                    raise DataError(f"{message} Compare the two on other rows.", param=field) from error
                message += " The set is left out of the comparison."
                self.context.report.warn("rows_not_compared", message, rows=len(split), dataset=split.name)
        return [own for own, _ in paired], [theirs for _, theirs in paired]

    def _pair_up(self, split: Split, generation: GenerationSpec | None, facts: Facts) -> tuple[Split, Split]:
        context, name = self.context, self.baseline.source.name
        sampling = generation and self.baseline.sampling(generation)
        if sampling and self.baseline.renderer.max_length < sampling.max_new_tokens + (sampling.max_prompt_length or 0):
            sampling = sampling.model_copy(update={"max_prompt_length": None})  # all the room that it has
        try:
            theirs = RowSet.of(context, split).tokenized(context, self.baseline.renderer, sampling, facts)
        except NoRowsLeft:
            raise
        except DataError as error:
            raise DataError(f"{name} cannot read `{split.name}`. {error.message}", param=error.param) from error
        own, theirs = in_common(split, theirs)
        if left_out := len(split) - len(own):
            message = f"{left_out:,} rows of `{split.name}` are left out, since {name} cannot read them."
            context.report.warn("rows_not_compared", message, rows=left_out, dataset=split.name)
        if (cut := _cut_rows(theirs)) > (own_cut := _cut_rows(own)):
            context.report.warn(
                "baseline_rows_cut",
                f"{cut:,} rows of `{split.name}` are cut to fit {name}, and {own_cut:,} to fit "
                f"{self.model.source.name}. That favours the model that reads more.",
                rows=cut,
                dataset=split.name,
            )
        return own, theirs

    def exposure(self, splits: Sequence[Split]) -> dict[str, dict[str, float]]:
        """For each split, how many of its prompts each model was trained on."""
        own, theirs = warn_of_exposure(self.context, [self.model.source, self.baseline.source], splits)
        return {name: {"trained_prompts": own[name], "baseline_trained_prompts": theirs[name]} for name in own}


def warn_of_exposure(context: Context, sources: Sequence[ModelSource], splits: Sequence[Split]) -> list[dict[str, int]]:
    """For each model, how many of each split's prompts it was trained on. Only the main rank reads its data."""
    reader, counts = TrainingDataReader(context.settings, context.report.alive), []
    with context.devices.failing_together():
        if context.devices.is_main:
            seen = list(map(reader.trained_prompts, sources))
            is_needed = any(trained.keys for trained in seen)
            prompts = {split.name: _prompt_keys(split) if is_needed else set() for split in splits}
            counts = [_count_trained(context, *each, prompts) for each in zip(sources, seen, strict=True)]
    return context.devices.gather(counts)[0]


def _prompt_keys(split: Split) -> set[int]:
    return {exposure_key(split.row(position)) for position in range(len(split))}


def _count_trained(
    context: Context, source: ModelSource, trained: TrainedPrompts, prompts: dict[str, set[int]]
) -> dict[str, int]:
    counts = {}
    if trained.unknown:
        context.report.info(
            "training_data_unknown",
            f"Whether {source.name} was trained on these prompts is not fully known. Its data cannot all be read: "
            f"{', '.join(trained.unknown[:5])}.",
            model=source.name,
        )
    for name, keys in prompts.items():
        counts[name] = count = len(keys & trained.keys)
        if count:
            context.report.warn(
                "trained_on_eval",
                f"{source.name} was trained on {count:,} of the {len(keys):,} prompts of `{name}`, so the "
                "figures flatter it. Evaluate on prompts that it has not seen.",
                model=source.name,
                dataset=name,
                prompts=count,
            )
    return counts


def _cause(report: LengthReport) -> str:
    """The report's own remedies are for the job's model, and change nothing about another."""
    causes = {
        f"its chat template leaves out their {' and '.join(sorted(report.unwritten))}": report.unwritable,
        f"cut to its limit of {report.limit:,} tokens, both replies of a pair are the same": report.identical,
    }
    return ", or ".join(cause for cause, rows in causes.items() if rows)


def _cut_rows(split: Split) -> int:
    rows = (split.rows[index] for index in split.indices.tolist())
    return sum(any(text.prompt_cut or text.reply_cut for text in texts) for texts in rows)
