"""A job from a spec's file, with whatever of its models and data this machine has."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from prefloop.checks.fields import under
from prefloop.errors import ModelError, NotFound, PrefloopError, Unavailable
from prefloop.estimate.job import Job, find_critic, read_job
from prefloop.estimate.local_spec import LocalSpec, ingest_local
from prefloop.estimate.rows import KnownRows, count_steps, read_rows
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import KINDS
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model

_READING_SECONDS = 20


def local_job(path: Path, scratch: Path) -> Job:
    """Data files are read into `scratch`."""
    local = LocalSpec.read(path)
    spec, files, settings = local.spec, local.files, local.settings
    feedback = spec.data.feedback_sources()
    try:
        with under("model.base"):
            source = resolve_model(local.base, settings, revision=spec.model.revision)
    except (NotFound, Unavailable) as error:
        message = f"model.base: {error.message} For an estimate, a folder with its config.json is enough."
        raise type(error)(message, param="model.base", code=error.code) from error
    job = read_job(spec, source, find_critic(spec, settings), settings)

    def stored(field: str, name: str) -> StoredDataset | None:
        if field in feedback:
            return None
        if name not in files:
            return local.uploaded(name)
        data = files[name].data
        return ingest_local(field, files[name], scratch / name) if isinstance(data, Path) and data.is_file() else None

    rows = _rows(spec, source, settings, stored)
    absent = [each.data for each in files.values() if isinstance(each.data, Path) and not each.data.is_file()]
    remarks = [f"There is no file {each}." for each in absent]
    if feedback:
        remarks.append("Feedback lies on the server, and `prefloop submit --dry-run` measures it.")
    remarks.append(rows.remark)
    return replace(job, rows=replace(rows, remark=" ".join(remarks).strip()))


def _rows(
    spec: JobSpec, source: ModelSource, settings: Settings, stored: Callable[[str, str], StoredDataset | None]
) -> KnownRows:
    named = {field: stored(field, name) for field, name in spec.datasets() if isinstance(name, str)}
    if not (datasets := {field: each for field, each in named.items() if each is not None}):
        return KnownRows()
    try:
        finished = KINDS[spec.kind].makes is None
        renderer = load_renderer(source, settings, spec.model, max_length=spec.data.max_length, finished=finished)
    except (ModelError, NotFound, Unavailable, ModuleNotFoundError) as error:
        reason = (
            error.message.partition(". ")[0] if isinstance(error, PrefloopError) else f"{error.name} is not installed"
        )
        steps = count_steps(spec, datasets)
        return KnownRows(
            total_steps=steps, remark=f"The data's rows are counted but not measured: {reason.rstrip('.')}."
        )
    return read_rows(spec, datasets, renderer, _READING_SECONDS)
