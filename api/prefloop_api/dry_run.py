"""The dry run: checking a spec, and showing what the model will see and need, without loading any weights."""

import random
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prefloop.checks.fields import under
from prefloop.checks.models import check_critic, check_renderer
from prefloop.checks.rewards import check_reward_renderer
from prefloop.checks.thinking import thinking_warning
from prefloop.errors import DataError, PrefloopError
from prefloop.estimate.rows import KnownRows, read_rows
from prefloop.jobs.feedback.snapshots import Snapshots
from prefloop.jobs.store import Store
from prefloop.rendering.loading import find_tokenizer, load_renderer
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import Screen, ScreenedRow, shared_prompts
from prefloop.rendering.styles import needs_transcript
from prefloop.settings import Settings
from prefloop.spec.estimate import Estimate
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds import unpairs
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.spec.preview import DatasetPreview, LengthReport, Preview, RenderedRow
from prefloop.spec.records import DryRun
from prefloop.spec.rows import Row, replies_of
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model
from prefloop_api.checks import as_spec_error, blaming
from prefloop_api.inspection import Inspection
from prefloop_api.memory import estimate_for_workers
from prefloop_api.rendered import rendered_texts

SAMPLE_ROWS = 2000
READING_SECONDS = 20
"""Past this, each dataset gets only its first few rows read: a client is waiting."""
MEASURING_SECONDS = 4
FEW_ROWS = 16
EXAMPLES = 2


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


def dry_run(store: Store, snapshots: Snapshots) -> DryRun:
    spec = snapshots.spec
    inspection = Inspection(store, snapshots, asks_hub=True, reading_seconds=READING_SECONDS / 2)
    inspection.run()
    start, preview = _preview(store, spec, inspection) or (None, None)
    if start and isinstance(spec, PpoJob) and spec.ppo.critic and not inspection.awaited(spec.ppo.critic):
        with inspection.reading("ppo.critic"):
            _check_critic(spec, spec.ppo.critic, start.renderer, store.settings)
    for field, source in inspection.others_rewards.items():
        with inspection.reading(field), under(field):
            if reason := check_reward_renderer(source, store.settings):
                inspection.skip(field, reason)
    for field, reason in _left_to_the_job(spec, preview):
        inspection.skip(field, reason)
    estimate = _estimate(store, spec, start, preview, inspection) if start and preview else None
    return DryRun(
        spec=spec.model_dump(mode="json"),
        preview=preview,
        estimate=estimate,
        warnings=[*inspection.warnings, *(preview.warnings if preview else ())],
        unchecked=inspection.unchecked,
    )


def _preview(store: Store, spec: JobSpec, inspection: Inspection) -> tuple[Start, Preview] | None:
    for field, name in {"model.base": spec.model.base, "model.tokenizer": spec.model.tokenizer}.items():
        if job := inspection.awaited(name):
            inspection.skip(field, f"{job.id} has yet to publish {name}.")
            inspection.warnings.append(f"There is no preview until {job.id} has published.")
            return None
    with inspection.reading("model.base"):
        start = load_start(spec, store.settings)
        return start, preview_job(spec, start, _datasets(spec, inspection), store.settings)
    inspection.warnings.append("There is no preview, since the model's files cannot be fetched. Try again later.")
    return None


def _datasets(spec: JobSpec, inspection: Inspection) -> dict[str, StoredDataset]:
    return {field: inspection.dataset(field, id_) for field, id_ in spec.datasets() if isinstance(id_, str)}


def _estimate(store: Store, spec: JobSpec, start: Start, preview: Preview, inspection: Inspection) -> Estimate | None:
    """What keeps a job from being estimated need not keep it from running."""
    try:
        rows = read_rows(spec, _datasets(spec, inspection), start.renderer, MEASURING_SECONDS)
        _add_split(spec, preview, rows)
        estimate, warnings = estimate_for_workers(store, spec, start.source, rows)
    except PrefloopError as error:
        inspection.skip("resources", f"There is no estimate of the job's memory. {error.message}")
        return None
    inspection.warnings += warnings
    return estimate


def _add_split(spec: JobSpec, preview: Preview, rows: KnownRows) -> None:
    preview.warnings += filter(None, [rows.split_warning])
    for dataset in preview.datasets if isinstance(spec, TrainingJob) and spec.data.is_mix else ():
        if counts := rows.sources.get(dataset.field):
            dataset.counts, dataset.summary = counts, f"{dataset.summary} {counts.sentence()}"


def _left_to_the_job(spec: JobSpec, preview: Preview | None) -> Iterator[tuple[str, str]]:
    read = {dataset.field: dataset for dataset in preview.datasets} if preview else {}
    for field, source in spec.datasets():
        if not isinstance(source, str):
            yield field, "A hub data set is read when the job starts."
        elif field not in read:
            yield field, "Its rows cannot be measured without the model's tokenizer."
        elif read[field].rows_read < (read[field].rows or 0):
            yield field, f"Only {read[field].rows_read:,} of its {read[field].rows:,} rows were rendered."
    if isinstance(spec, PpoJob) and spec.ppo.critic and preview is None:
        yield "ppo.critic", "Its vocabulary cannot be compared with the policy's yet."
    if isinstance(spec, PpoJob) and spec.ppo.critic_warmup_steps and not spec.train.max_steps:
        yield "ppo.critic_warmup_steps", "It must be below the run's steps, which are counted when the job starts."
    if isinstance(spec, TrainingJob) and spec.push_to_hub:
        yield "push_to_hub", "Whether the worker's HF_TOKEN may write there shows when the model is pushed."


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


def _check_critic(spec: PpoJob, name: str, policy: Renderer, settings: Settings) -> None:
    with as_spec_error(), under("ppo.critic"):
        critic = resolve_model(name, settings, trust_remote_code=spec.model.trust_remote_code)
        check_critic(critic.name, load_renderer(critic, settings), policy)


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
            RenderedRow(line=dataset.line(entry.index), texts=rendered_texts(entry, sample.report, renderer))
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
        elif (lost := report.dropped - report.undesirable - report.repeated) or report.cut:
            yield f"{name}: Of the {read}, {report.cut:,} will be cut and {lost:,} dropped."
        if unwritten := report.unwritten_warning():
            yield f"{name}: {unwritten}"
        if name in evaluated and (shared := shared_prompts(trained, sample.groups)):
            yield (
                f"{name}: At least {shared:,} of its prompts are also in data.train, which flatters the evaluation. "
                "Remove them from one of the two."
            )
