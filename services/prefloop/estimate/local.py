"""A job from a spec's file, with whatever of its models and data this machine has."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from prefloop.checks.fields import under
from prefloop.client.specs import read_spec, with_dataset_ids
from prefloop.client.uploads import LocalData
from prefloop.data.intake import ingest_file
from prefloop.errors import DataError, ModelError, NotFound, PrefloopError, Unavailable
from prefloop.estimate.job import Job, find_critic, read_job
from prefloop.estimate.rows import KnownRows, count_steps, read_rows
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.spec.base import validate
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import KINDS, parse_spec, require_mapping
from prefloop.storage.datasets import RECORD_FILE, StoredDataset
from prefloop.storage.layout import Layout
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model

_READING_SECONDS = 20


def local_job(path: Path, scratch: Path) -> Job:
    """Data files are read into `scratch`."""
    document, folder = read_spec(path)
    require_mapping(document)
    files: dict[str, LocalData] = {}

    def note(data: LocalData) -> str:
        files[name := f"ds_{len(files)}"] = data
        return name

    spec = parse_spec(with_dataset_ids(document, folder, note, must_exist=False))
    # PREFLOOP_MODEL_DIRS guards a server from specs, not you from your own disk.
    settings = Settings()
    settings.model_dirs = [*settings.model_dirs, folder.absolute(), Path.cwd(), Path(folder.absolute().anchor)]
    try:
        with under("model.base"):
            source = resolve_model(_beside(folder, spec.model.base), settings, revision=spec.model.revision)
    except (NotFound, Unavailable) as error:
        message = f"model.base: {error.message} For an estimate, a folder with its config.json is enough."
        raise type(error)(message, param="model.base", code=error.code) from error
    job = read_job(spec, source, find_critic(spec, settings), settings)

    def stored(field: str, name: str) -> StoredDataset | None:
        if name in files:
            return _ingest(field, files[name], scratch / name)
        kept = Layout(settings.artifact_dir).dataset(name)
        return StoredDataset(kept) if (kept / RECORD_FILE).is_file() else None

    rows = _rows(spec, source, settings, stored)
    absent = [each.data for each in files.values() if isinstance(each.data, Path) and not each.data.is_file()]
    remarks = [*(f"There is no file {each}." for each in absent), rows.remark]
    return replace(job, rows=replace(rows, remark=" ".join(remarks).strip()))


def _beside(folder: Path, name: str) -> str:
    """`./model` and `~/model` are paths, as those of data files are."""
    path = (folder / os.path.expanduser(name)).absolute()  # noqa: PTH111 - pathlib raises for an unknown user
    return str(path) if name.startswith((".", "~")) and os.path.isdir(path) else name  # noqa: PTH112


def _ingest(field: str, local: LocalData, destination: Path) -> StoredDataset | None:
    if not isinstance(local.data, Path) or not local.data.is_file():
        return None
    try:
        return ingest_file(local.data, destination, validate(IntakeOptions, local.options, DataError))
    except PrefloopError as error:
        raise DataError(f"{field}: {error.message}", param=field) from error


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
