"""Checking a spec and showing what the model would see, without queueing it."""

from prefloop.errors import Unavailable
from prefloop.jobs.store import Store
from prefloop.spec.jobs import JobSpec
from prefloop.spec.requests import DryRun
from prefloop.storage.datasets import StoredDataset
from prefloop_api.checks import blaming, check_spec, earlier_jobs


def dry_run(store: Store, spec: JobSpec) -> DryRun:
    check_spec(store, spec)
    document = spec.model_dump(mode="json")
    if job := earlier_jobs(store, spec).get(spec.model.base.partition("@")[0]):
        return DryRun(spec=document, preview=None, warnings=[f"There is no preview until {job.id} has published."])
    # transformers takes seconds to import, and only a dry run needs it.
    from prefloop_api.preview import preview_job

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
