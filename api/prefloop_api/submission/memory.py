"""The dry run's estimate of a job's memory, against the devices of the workers that could take it."""

from prefloop.estimate.job import find_critic, read_job
from prefloop.estimate.report import estimate
from prefloop.estimate.rows import KnownRows
from prefloop.jobs.queue.needs import devices_taken
from prefloop.jobs.store import Store
from prefloop.jobs.workers import list_workers
from prefloop.spec.estimate import Estimate
from prefloop.spec.jobs import JobSpec
from prefloop.spec.records import Device
from prefloop.storage.model_source import ModelSource


def estimate_for_workers(
    store: Store, spec: JobSpec, source: ModelSource, rows: KnownRows
) -> tuple[Estimate, list[str]]:
    """The estimate where room is tightest, and a warning if that is too tight: the queue does not look at memory."""
    critic = find_critic(spec, store.settings)
    job = read_job(spec, source, critic, store.settings, rows)
    estimates = [estimate(job, device) for device in _devices(store, spec)] or [estimate(job)]
    tightest = max(estimates, key=lambda each: each.needed_bytes / (each.device_bytes or float("inf")))
    if tightest.fits is not False:
        return tightest, []
    warning = tightest.warning()
    if roomy := [each.device or "" for each in estimates if each.fits]:
        warning += f" It would fit {' or '.join(roomy)}, but any free worker may take it."
    return tightest, [warning]


def _devices(store: Store, spec: JobSpec) -> list[Device]:
    """The smallest device that each live worker would give the job, once for each make and size."""
    count, vllm = spec.resources.devices, spec.vllm_devices()
    live = [each for each in list_workers(store) if each.status in ("idle", "busy") and (each.vllm or not vllm)]
    workers = [each for each in live if len(each.devices) >= devices_taken(each, count, vllm)]
    smallest = [min(worker.devices[:count], key=lambda device: device.memory_bytes or 0) for worker in workers]
    return list({(device.name, device.memory_bytes): device for device in smallest}.values())
