"""The dry run: checking a spec, and showing what the model will see and need, without loading any weights."""

from collections.abc import Iterator

from prefloop.checks.fields import under
from prefloop.checks.models import check_critic
from prefloop.checks.rewards import check_reward_renderer
from prefloop.errors import PrefloopError
from prefloop.estimate.rows import KnownRows, read_rows
from prefloop.jobs.feedback.snapshots import Snapshots
from prefloop.jobs.store import Store
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.estimate import Estimate
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.spec.preview import Preview
from prefloop.spec.records import DryRun
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.sources import resolve_model
from prefloop_api.submission.checks import as_spec_error
from prefloop_api.submission.inspection import Inspection
from prefloop_api.submission.memory import estimate_for_workers
from prefloop_api.submission.preview import READING_SECONDS, Start, load_start, preview_job

MEASURING_SECONDS = 4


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


def _check_critic(spec: PpoJob, name: str, policy: Renderer, settings: Settings) -> None:
    with as_spec_error(), under("ppo.critic"):
        critic = resolve_model(name, settings, trust_remote_code=spec.model.trust_remote_code)
        check_critic(critic.name, load_renderer(critic, settings), policy)
