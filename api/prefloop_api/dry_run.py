"""The dry run: checking a spec, and showing what the model will see of its data, without loading any weights."""

import random
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prefloop.errors import DataError, NotFound, SpecError, Unavailable
from prefloop.jobs.store import Store
from prefloop.rendering.renderer import Renderer, generation_prompt_limit, load_renderer
from prefloop.rendering.screening import Screen, ScreenedRow, shared_prompts
from prefloop.rendering.styles import needs_transcript
from prefloop.settings import Settings
from prefloop.spec.data import LongRows
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import KINDS, unpairs
from prefloop.spec.preview import DatasetPreview, LengthReport, Preview, RenderedRow, RenderedText
from prefloop.spec.records import DryRun
from prefloop.spec.rows import LabelRow, Row
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.sources import resolve_model
from prefloop_api.checks import blaming, check_spec, earlier_jobs

SAMPLE_ROWS = 2000
READING_SECONDS = 20
"""Past this, each dataset gets only its first few rows read: a client is waiting."""
FEW_ROWS = 16
EXAMPLES = 2
SHOWN_CHARACTERS = 2000


@dataclass
class _Sample:
    report: LengthReport
    rows_read: int
    examples: list[ScreenedRow]
    groups: list[int]
    has_transcripts: bool


def dry_run(store: Store, spec: JobSpec) -> DryRun:
    check_spec(store, spec)
    document = spec.model_dump(mode="json")
    if job := earlier_jobs(store, spec).get(spec.model.base.partition("@")[0]):
        return DryRun(spec=document, preview=None, warnings=[f"There is no preview until {job.id} has published."])
    datasets = {
        field: StoredDataset(store.layout.dataset(source))
        for field, source in spec.datasets()
        if isinstance(source, str)
    }
    try:
        with blaming("model.base"):
            preview = preview_job(spec, datasets, store.settings)
    except Unavailable as error:
        return DryRun(spec=document, preview=None, warnings=[f"There is no preview. {error.message}"])
    return DryRun(spec=document, preview=preview, warnings=preview.warnings)


def preview_job(spec: JobSpec, datasets: Mapping[str, StoredDataset], settings: Settings) -> Preview:
    """`datasets` is keyed by the fields of `spec.datasets()`, and lacks the hub data sets."""
    model = spec.model
    try:
        source = resolve_model(model.base, settings, revision=model.revision, trust_remote_code=model.trust_remote_code)
    except NotFound as error:
        if not spec.after:
            raise
        warning = f"{error.message} Unless a job in `after` publishes it, this job will fail. Nothing was rendered."
        return Preview(model=model.base, long_rows=spec.data.long_rows, warnings=[warning])
    renderer = load_renderer(source, settings, model, max_length=spec.data.max_length)
    options = _generation_options(spec, renderer)
    # `error` is read as `drop`, so that the answer lists every long row instead of stopping at the first.
    long_rows: LongRows = "truncate" if spec.data.long_rows == "truncate" else "drop"
    deadline = time.monotonic() + READING_SECONDS
    samples = {}
    for name, dataset in datasets.items():
        try:
            screen = Screen(dataset, renderer, long_rows=long_rows, batch_rows=FEW_ROWS, **options)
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


def _generation_options(spec: JobSpec, renderer: Renderer) -> dict[str, Any]:
    """The screen's options for a job that reads only prompts."""
    generation = spec.prompt_sampling()
    if renderer.is_encoder and (generation or KINDS[spec.kind].makes == "policy"):
        raise SpecError(
            f"model.base: {spec.model.base} is an encoder, which cannot generate text. Use a causal language model.",
            param="model.base",
        )
    if generation is None:
        return {}
    return {"prompt_limit": generation_prompt_limit(generation, renderer), "system": generation.system_prompt}


def _format_name(spec: JobSpec, renderer: Renderer) -> str:
    if renderer.text_format.mode != "chat":
        return renderer.text_format.mode
    return "model" if spec.model.format == "auto" else spec.model.format


def _sample(screen: Screen, dataset: StoredDataset, deadline: float) -> _Sample:
    examples: list[ScreenedRow] = []
    groups: list[int] = []
    has_transcripts = False
    for batch in screen.batches(_sampled_rows(dataset, deadline)):
        for entry in batch:
            groups.append(entry.group)
            has_transcripts |= needs_transcript(entry.row.prompt)
            if len(examples) < EXAMPLES or (_is_cut(entry) and not any(map(_is_cut, examples))):
                examples.append(entry)
    return _Sample(screen.report(), screen.rows_read, examples, groups, has_transcripts)


def _sampled_rows(dataset: StoredDataset, deadline: float) -> Iterator[tuple[int, Row]]:
    indices = sorted(random.Random(0).sample(range(len(dataset)), min(len(dataset), SAMPLE_ROWS)))
    for count, index in enumerate(indices):
        if count >= FEW_ROWS and time.monotonic() > deadline:
            return
        yield index, dataset[index]


def _is_cut(entry: ScreenedRow) -> bool:
    return any(text.cut for text in entry.texts)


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
            RenderedRow(line=dataset.line(entry.index), texts=_rendered(entry, sample.report, renderer))
            for entry in sample.examples
        ],
    )


def _rendered(entry: ScreenedRow, report: LengthReport, renderer: Renderer) -> list[RenderedText]:
    parts: list[Any] = ["chosen", "rejected"]
    if report.unit == "prompts":
        parts = ["prompt"]
    elif isinstance(entry.row, LabelRow):
        parts = ["desirable" if entry.row.label else "undesirable"]
    texts = []
    for part, text in zip(parts, entry.texts, strict=True):
        whole, prompt = renderer.decode(text.ids), renderer.decode(text.ids[: text.reply_start])
        reply = whole[len(prompt) :] if whole.startswith(prompt) else renderer.decode(text.ids[text.reply_start :])
        texts.append(
            RenderedText(
                part=part,
                prompt=_elide(prompt),
                reply=_elide(reply),
                tokens=len(text.ids),
                prompt_cut=text.prompt_cut,
                reply_cut=text.reply_cut,
            )
        )
    return texts


def _elide(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} […] {text[-half:]}"


def _warnings(spec: JobSpec, samples: Mapping[str, _Sample], renderer: Renderer) -> Iterator[str]:
    if renderer.text_format.mode == "plain" and any(sample.has_transcripts for sample in samples.values()):
        yield (
            "The data holds conversations and the format is plain, so they become `User:` and `Assistant:` lines. "
            "To mark turns with tokens, set `model.format: chatml`."
        )
    for name, sample in samples.items():
        report = sample.report
        read = f"{report.rows:,} {report.unit} read"
        if report.long_lines and spec.data.long_rows == "error":
            yield (
                f"{name}: The job will fail, since `data.long_rows` is `error` and {report.position} "
                f"{report.long_lines[0]} has more than {report.limit:,} tokens. Raise the limit, or truncate or drop."
            )
        elif not report.kept:
            yield f"{name}: None of the {read} is kept, and a job with no rows fails. Raise the limit."
        elif report.cut or report.dropped:
            yield f"{name}: Of the {read}, {report.cut:,} will be cut and {report.dropped:,} dropped."
        train = samples.get("data.train")
        if train and train is not sample and (shared := shared_prompts(train.groups, sample.groups)):
            yield (
                f"{name}: At least {shared:,} of its prompts are also in data.train, which flatters the evaluation. "
                "Remove them from one of the two."
            )
