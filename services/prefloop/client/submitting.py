"""The client's methods that upload data and queue jobs."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import httpx

from prefloop.client.calls import Calls, once, record_id
from prefloop.client.grid import Grid, Point, at_point, describe_point, grid_points, kept_apart
from prefloop.client.overrides import with_nearest_path, with_overrides
from prefloop.client.specs import SpecLike, read_spec, with_dataset_ids, with_reward_code
from prefloop.client.transport import NoAnswer, path
from prefloop.client.uploads import Data, LocalData, form_fields, open_data
from prefloop.errors import NotFound, PrefloopError, SpecError
from prefloop.spec.base import MODEL_REFERENCE
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.kinds import parse_spec, require_mapping
from prefloop.spec.records import Dataset, DryRun, Job, Model

# Reading an upload, rendering a preview or copying a checkpoint takes as long as its size demands.
UNHURRIED = httpx.Timeout(None, connect=10)

Document = Mapping[str, Any]
OnUpload = Callable[[Dataset], None] | None


class SweepInterrupted(PrefloopError):
    """Only some of a sweep's jobs were queued. They are `jobs`, and go on."""

    code = "sweep_interrupted"

    def __init__(self, jobs: list[Job], points: list[Point], cause: PrefloopError) -> None:
        doubt = " That job may have been queued even so." * (isinstance(cause, NoAnswer) and cause.delivered)
        super().__init__(
            f"With {describe_point(points[len(jobs)])}: {cause.message}{doubt} {len(jobs)} of {len(points)} jobs were "
            f"queued, and go on: {' '.join(job.id for job in jobs)}. Sweep the other values or, if you gave an "
            "idempotency key, repeat the sweep with it.",
            param=cause.param,
        )
        self.jobs = jobs


class SubmitCalls(Calls):
    def upload(
        self, data: Data, *, name: str | None = None, idempotency_key: str | None = None, **options: Any
    ) -> Dataset:
        """Upload a file, a list of dicts or a `datasets.Dataset`. `options` are intake options, such as `columns`."""
        fields = form_fields(options) | ({"name": name} if name else {})
        with open_data(data) as file:
            form = {"files": {"file": file}, "data": fields, "headers": once(idempotency_key)}
            return self._api.call("POST", path("datasets"), Dataset, timeout=UNHURRIED, **form)

    def delete_dataset(self, dataset: str | Dataset) -> None:
        self._api.send("DELETE", path("datasets", record_id(dataset)), repeatable=False)

    def submit(
        self,
        spec: SpecLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        after: Sequence[str | Job] = (),
        idempotency_key: str | None = None,
        on_upload: OnUpload = None,
    ) -> Job:
        """Queue a job from a dict or a YAML or JSON file, first uploading any local data that it names.

        `overrides` changes fields by their dotted paths, like {"train.epochs": 2}.
        """
        documents, folder = _load(spec, overrides, None, after)
        with self._uploaded(documents, folder, idempotency_key, on_upload, keep=True) as (document,):
            return self._queue(document, idempotency_key)

    def dry_run(
        self,
        spec: SpecLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        after: Sequence[str | Job] = (),
        on_upload: OnUpload = None,
    ) -> DryRun:
        """Check a spec and show what the model would see. It leaves nothing on the server."""
        documents, folder = _load(spec, overrides, None, after)
        with self._uploaded(documents, folder, None, on_upload, keep=False) as uploaded:
            return self._dry_runs(uploaded, [{}])[0]

    def sweep(
        self,
        spec: SpecLike,
        grid: Grid,
        *,
        overrides: Mapping[str, Any] | None = None,
        after: Sequence[str | Job] = (),
        idempotency_key: str | None = None,
        on_upload: OnUpload = None,
        on_queued: Callable[[Job, Point], None] | None = None,
    ) -> list[Job]:
        """Queue a job for each combination of `grid`, like {"train.learning_rate": [1e-4, 3e-4]}, over one upload.

        None is queued until all have passed a dry run. A failure after that raises `SweepInterrupted`.
        """
        documents, folder = _load(spec, overrides, grid, after)
        points = grid_points(grid)
        jobs: list[Job] = []
        with self._uploaded(documents, folder, idempotency_key, on_upload, keep=True) as uploaded:
            uploaded = self._with_fixed_starts(uploaded)
            self._dry_runs(uploaded, points)
            for point, document in zip(points, uploaded, strict=True):
                try:
                    jobs.append(self._queue(document, _part_key(idempotency_key, f"job-{len(jobs)}")))
                except PrefloopError as error:
                    if jobs:
                        raise SweepInterrupted(jobs, points, error) from error
                    raise
                if on_queued:
                    on_queued(jobs[-1], point)
        return jobs

    def dry_run_sweep(
        self,
        spec: SpecLike,
        grid: Grid,
        *,
        overrides: Mapping[str, Any] | None = None,
        after: Sequence[str | Job] = (),
        on_upload: OnUpload = None,
    ) -> list[DryRun]:
        """A dry run for each job of a sweep, in its order."""
        documents, folder = _load(spec, overrides, grid, after)
        with self._uploaded(documents, folder, None, on_upload, keep=False) as uploaded:
            return self._dry_runs(self._with_fixed_starts(uploaded), grid_points(grid))

    def _with_fixed_starts(self, documents: list[Document]) -> list[Document]:
        """A name that the sweep itself publishes under is pinned now, or its jobs would train on top of each other."""
        specs = [parse_spec(document) for document in documents]
        own, fixed = {spec.name for spec in specs if isinstance(spec, TrainingJob)}, []

        @cache
        def version(name: str) -> str:
            with suppress(NotFound):  # which the dry run explains
                return self._api.call("GET", path("models", name), Model).versions[0].id
            return name

        for document, spec in zip(documents, specs, strict=True):
            references = ((field, MODEL_REFERENCE.fullmatch(name)) for field, name in spec.named_models())
            moving = {field: match[0] for field, match in references if match and match[1] in own and not match[2]}
            for field in moving if spec.after else ():
                raise SpecError(
                    f"{field}: Both `after` and this sweep's own jobs may change what {moving[field]} means. Give its "
                    "version, or queue the sweep once the earlier jobs have ended.",
                    param=field,
                )
            fixed.append(with_overrides(document, {field: version(name) for field, name in moving.items()}))
        return fixed

    def _queue(self, document: Document, key: str | None) -> Job:
        return self._api.call("POST", path("jobs"), Job, body=document, headers=once(key))

    def _dry_runs(self, documents: list[Document], points: list[Point]) -> list[DryRun]:
        results, params = [], {"dry_run": True}
        for point, body in zip(points, documents, strict=True):
            with at_point(point):
                results.append(
                    self._api.call("POST", path("jobs"), DryRun, body=body, params=params, timeout=UNHURRIED)
                )
        return results

    @contextmanager
    def _uploaded(
        self, documents: list[Document], folder: Path, key: str | None, on_upload: OnUpload, *, keep: bool
    ) -> Iterator[list[Document]]:
        """The specs, with each piece of local data uploaded once. That is undone unless a job may have been made."""
        uploads: dict[Hashable, Dataset] = {}

        def upload(local: LocalData) -> str:
            if (identity := _identity(local)) not in uploads:
                # With the caller's key, a repeated call finds the same datasets, and so sends the very same spec.
                upload_key = _part_key(key, f"data-{len(uploads)}")
                uploads[identity] = self.upload(local.data, idempotency_key=upload_key, **local.options)
                if on_upload:
                    on_upload(uploads[identity])
            return uploads[identity].id

        try:
            yield [with_dataset_ids(document, folder, upload) for document in documents]
        except PrefloopError as error:
            # Under the caller's key, the datasets may belong to a job that an earlier call made.
            keep = keep and (isinstance(error, NoAnswer | SweepInterrupted) or key is not None)
            raise
        finally:
            for dataset in [] if keep else uploads.values():
                with suppress(PrefloopError):
                    self.delete_dataset(dataset)


def _part_key(key: str | None, part: str) -> str | None:
    return key and f"{key[:240]}/{part}"


def _identity(local: LocalData) -> Hashable:
    source = Path(local.data).resolve() if isinstance(local.data, str | os.PathLike) else id(local.data)
    return source, frozenset(form_fields(local.options).items())


def _load(
    spec: SpecLike, overrides: Mapping[str, Any] | None, grid: Grid | None, after: Sequence[str | Job]
) -> tuple[list[Document], Path]:
    """The spec of each job to queue, and the folder that their paths are relative to."""
    base, folder = read_spec(spec)
    require_mapping(base)
    overrides = overrides or {}
    for both in overrides.keys() & (grid or {}).keys():
        raise SpecError(f"{both}: This is both set and swept. Do one or the other.", param=both)
    documents: list[Document] = []
    for point in [{}] if grid is None else grid_points(grid):
        with at_point(point):
            document = with_reward_code(with_overrides(base, {**overrides, **point}), folder)
            if after and isinstance(own := document.get("after", []), list):
                document["after"] = own + [record_id(job) for job in after]
            _check(document, folder, [*overrides, *point])
        documents.append(document)
    return documents if grid is None else kept_apart(documents, grid), folder


def _check(document: Document, folder: Path, changed: list[str]) -> None:
    """So that a typing error is found before a long upload. Any other spec is the server's to judge."""
    local: list[LocalData] = []

    def note(data: LocalData) -> str:
        form_fields(data.options)
        local.append(data)
        return "ds_0"

    with_ids = with_dataset_ids(document, folder, note)
    try:
        if local or changed:
            parse_spec(with_ids)
    except SpecError as error:
        raise with_nearest_path(error, document.get("kind"), changed) from None
