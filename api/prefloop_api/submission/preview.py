"""What a job's model will see: a sample of each dataset, rendered and measured."""

import random
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from prefloop.checks.fields import under
from prefloop.checks.models import check_renderer
from prefloop.checks.thinking import thinking_warning
from prefloop.errors import DataError
from prefloop.rendering.loading import find_tokenizer, load_renderer
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import Screen, ScreenedRow, shared_prompts
from prefloop.rendering.styles import needs_transcript
from prefloop.rendering.tokens import Tokens
from prefloop.settings import Settings
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds import unpairs
from prefloop.spec.preview import DatasetPreview, LengthReport, Preview, RenderedRow, RenderedText, Stretch
from prefloop.spec.rows import LabelRow, Row, replies_of
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model
from prefloop_api.submission.checks import as_spec_error, blaming

SAMPLE_ROWS = 2000
READING_SECONDS = 20
"""Past this, each dataset gets only its first few rows read: a client is waiting."""
FEW_ROWS = 16
EXAMPLES = 2
SHOWN_CHARACTERS = 2000
SHOWN_PARTS = 3
"""Of the texts that one reply needs, where the template rewrites earlier turns."""


class Start(NamedTuple):
    """The model that a job starts from."""

    source: ModelSource
    renderer: Renderer


@dataclass
class _Sample:
    report: LengthReport
    rows_read: int
    examples: list[ScreenedRow]
    groups: list[int]
    has_transcripts: bool


def preview_job(spec: JobSpec, start: Start, datasets: Mapping[str, StoredDataset], settings: Settings) -> Preview:
    """`datasets` is keyed by the fields of `spec.datasets()`, and lacks the hub data sets."""
    source, renderer = start
    with as_spec_error():
        check_renderer(spec, source, renderer, settings)
    deadline = time.monotonic() + READING_SECONDS
    samples = {}
    for name, dataset in datasets.items():
        try:
            screen = Screen.ahead_of(spec, dataset, renderer, FEW_ROWS)
            samples[name] = _sample(screen, dataset, deadline)
        except DataError as error:
            raise DataError(f"{name}: {error.message}", param=name) from error
    return Preview(
        model=source.name,
        revision=source.ref.revision,
        format=_format_name(spec, renderer),
        max_length=renderer.max_length,
        long_rows=spec.data.long_rows,
        new_tokens=renderer.tokenizer.convert_ids_to_tokens(renderer.new_token_ids),
        datasets=[
            _describe(spec, name, datasets[name], samples[name], renderer)
            if name in samples
            else DatasetPreview(field=name, summary="A hub data set is read when the job starts, and is not previewed.")
            for name, _ in spec.datasets()
        ],
        warnings=list(_warnings(spec, samples, renderer)),
    )


def load_start(spec: JobSpec, settings: Settings) -> Start:
    model, finished = spec.model, not isinstance(spec, TrainingJob)
    source = resolve_model(model.base, settings, revision=model.revision, trust_remote_code=model.trust_remote_code)
    with blaming("model.tokenizer"), under("model.tokenizer"):
        borrowed = find_tokenizer(model, settings)
    limit = spec.data.max_length
    return Start(source, load_renderer(source, settings, model, max_length=limit, borrowed=borrowed, finished=finished))


def _format_name(spec: JobSpec, renderer: Renderer) -> str:
    if renderer.text_format.mode != "chat":
        return renderer.text_format.mode
    return "model" if spec.model.format == "auto" else spec.model.format


def _sample(screen: Screen, dataset: StoredDataset, deadline: float) -> _Sample:
    examples: list[ScreenedRow] = []
    groups: list[int] = []
    has_transcripts = False
    shown: set[str] = set()
    for batch in screen.batches(_sampled_rows(dataset, deadline)):
        for entry in batch:
            groups.append(entry.group)
            has_transcripts |= needs_transcript(entry.row.prompt)
            traits = _traits(entry)
            if len(examples) < EXAMPLES or traits - shown:
                examples.append(entry)
                shown |= traits
    return _Sample(screen.report(), screen.rows_read, examples, groups, has_transcripts)


def _sampled_rows(dataset: StoredDataset, deadline: float) -> Iterator[tuple[int, Row]]:
    indices = sorted(random.Random(0).sample(range(len(dataset)), min(len(dataset), SAMPLE_ROWS)))
    for count, index in enumerate(indices):
        if count >= FEW_ROWS and time.monotonic() > deadline:
            return
        yield index, dataset[index]


def _traits(entry: ScreenedRow) -> set[str]:
    """What deserves an example of its own, since it is where a format most often goes wrong."""
    turns = [turn for part in (entry.row.prompt, *replies_of(entry.row)) if isinstance(part, list) for turn in part]
    traits = {
        "cut": any(text.cut for text in entry.texts),
        "tool calls": any(turn.tool_calls for turn in turns),
        "reasoning": any(turn.reasoning_content for turn in turns),
    }
    return {name for name, is_there in traits.items() if is_there}


def _describe(spec: JobSpec, name: str, dataset: StoredDataset, sample: _Sample, renderer: Renderer) -> DatasetPreview:
    summary = sample.report.sentence()
    if sample.rows_read < len(dataset):
        summary = f"From a sample of {sample.rows_read:,} of the {len(dataset):,} rows: {summary}"
    if unpairs(spec, dataset.kind):
        summary += " These count pairs; the job turns them into labelled completions, and cuts each on its own."
    return DatasetPreview(
        field=name,
        summary=summary,
        kind=dataset.kind,
        rows=len(dataset),
        rows_read=sample.rows_read,
        report=sample.report,
        examples=[
            RenderedRow(line=dataset.line(entry.index), texts=_rendered_texts(entry, sample.report, renderer))
            for entry in sample.examples
        ],
    )


def _warnings(spec: JobSpec, samples: Mapping[str, _Sample], renderer: Renderer) -> Iterator[str]:
    if renderer.text_format.mode == "plain" and any(sample.has_transcripts for sample in samples.values()):
        yield (
            "The data holds conversations and the format is plain, so they become `User:` and `Assistant:` lines. "
            "To mark turns with tokens, set `model.format: chatml`."
        )
    if thinking := thinking_warning(spec, renderer):
        yield thinking
    evaluated = dict(spec.evaluation_datasets())
    trained = [group for name, sample in samples.items() if name not in evaluated for group in sample.groups]
    for name, sample in samples.items():
        report = sample.report
        read = f"{report.rows:,} {report.unit} read"
        if report.long_lines and spec.data.long_rows == "error":
            yield (
                f"{name}: The job will fail, since `data.long_rows` is `error` and {report.position} "
                f"{report.long_lines[0]} has more than {report.limit:,} tokens. Raise the limit, or truncate or drop."
            )
        elif not report.kept:
            field = "generation.max_prompt_length" if spec.prompt_sampling() else "data.max_length"
            remedy = report.remedy_for_none(field)
            yield f"{name}: None of the {read} is kept, and a job with no rows fails. {remedy}".rstrip()
        elif report.lost or report.cut:
            yield f"{name}: Of the {read}, {report.cut:,} will be cut and {report.lost:,} dropped."
        if unwritten := report.unwritten_warning():
            yield f"{name}: {unwritten}"
        if name in evaluated and (shared := shared_prompts(trained, sample.groups)):
            yield (
                f"{name}: At least {shared:,} of its prompts are also in data.train, which flatters the evaluation. "
                "Remove them from one of the two."
            )


def _rendered_texts(entry: ScreenedRow, report: LengthReport, renderer: Renderer) -> list[RenderedText]:
    names: list[Any] = ["chosen", "rejected"]
    if report.unit == "prompts":
        names = ["prompt"]
    elif len(entry.texts) == 1:
        names = ["undesirable" if isinstance(entry.row, LabelRow) and not entry.row.label else "desirable"]
    return [
        _rendered(name, part, renderer)
        for name, text in zip(names, entry.texts, strict=True)
        for part in text.parts[-SHOWN_PARTS:]
    ]


def _rendered(name: Any, text: Tokens, renderer: Renderer) -> RenderedText:
    def between(start: int, end: int) -> str:
        """Behind some of what precedes it, since a tokenizer may drop the space that starts a text."""
        before, both = (renderer.decode(text.ids[max(start - 4, 0) : stop]) for stop in (start, end))
        return _elide(both[len(before) :] if both.startswith(before) else renderer.decode(text.ids[start:end]))

    edges = pairwise(edge for span in text.counted for edge in span)
    return RenderedText(
        part=name,
        prompt=between(0, text.reply_start),
        reply=between(text.reply_start, len(text.ids)),
        stretches=[Stretch(text=between(*span), counts=place % 2 == 0) for place, span in enumerate(edges)],
        tokens=len(text.ids),
        prompt_cut=text.prompt_cut,
        reply_cut=text.reply_cut,
    )


def _elide(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
