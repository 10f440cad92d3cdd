"""What the pages read beyond the public API: names, a version's offspring, one collection, and more of a job."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query

from prefloop.errors import NotFound
from prefloop.jobs.feedback.queries import get_collection
from prefloop.jobs.queue.needs import pinned_spec
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.warnings import list_warnings
from prefloop.jobs.registry.versions import versions_made_from
from prefloop.spec.feedback import Collection
from prefloop.spec.preview import Preview
from prefloop.spec.records import COMPARISON_CAVEATS, JobEvent, ModelVersion
from prefloop.storage.datasets import open_dataset
from prefloop_api.dashboard.names import find_titles
from prefloop_api.dependencies import CurrentStore
from prefloop_api.submission.preview import load_start, preview_job

router = APIRouter(prefix="/dashboard", include_in_schema=False)


@router.get("/names")
def get_names(store: CurrentStore, name: Annotated[list[str], Query(max_length=100)]) -> dict[str, str | None]:
    return find_titles(store, name)


@router.get("/models/{version}/offspring")
def get_offspring(store: CurrentStore, version: str) -> list[ModelVersion]:
    return versions_made_from(store, version)


@router.get("/feedback/{name}")
def get_counts(store: CurrentStore, name: str) -> Collection:
    with store.database.read() as connection:
        return get_collection(connection, name)


@router.get("/jobs/{job_id}/warnings")
def get_warnings(store: CurrentStore, job_id: str) -> dict[str, list[JobEvent]]:
    """Those that stand: all, and those of them that belong in a comparison's report."""
    standing = list_warnings(store, job_id)
    return {"all": standing, "comparison": [each for each in standing if each.code in COMPARISON_CAVEATS]}


@router.get("/jobs/{job_id}/preview")
def get_preview(store: CurrentStore, job_id: str) -> Preview:
    """As a dry run gives it, but of the job's own snapshots and pinned models. Hub and deleted data are left out."""
    job = get_job(store, job_id)
    spec, datasets = pinned_spec(job.spec, job.pins), {}
    for field, source in spec.datasets():
        if isinstance(source, str):
            with suppress(NotFound):
                datasets[field] = open_dataset(store.storage, source)
    preview = preview_job(spec, load_start(spec, store.settings), datasets, store.settings)
    preview.datasets = [each for each in preview.datasets if each.field in datasets]
    return preview
