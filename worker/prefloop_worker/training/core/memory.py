"""A job's memory: the estimate for its own devices, and the peak that it reached."""

import resource
import sys
from collections.abc import Callable

import torch

from prefloop.errors import PrefloopError
from prefloop.estimate.fitting import PROCESS_BYTES, with_budget
from prefloop.estimate.job import Job, find_critic, read_job
from prefloop.estimate.report import estimate
from prefloop.estimate.rows import KnownRows, heaviest_steps, longest_rows, read_rows
from prefloop.machine import host_memory_bytes
from prefloop.rendering.loading import load_renderer
from prefloop.spec.estimate import ESTIMATED, PEAK, PEAK_RESIDENT, Estimate, memory_sentence
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.records import Device
from prefloop.storage.datasets import open_dataset
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split

_READING_SECONDS = 5


def plan_training(
    context: Context, spec: TrainingJob, source: ModelSource, train: Split, held_out: list[Split]
) -> tuple[Estimate | None, bool]:
    """The estimate, and whether to checkpoint gradients. All ranks call this, and come to the same."""
    rows = KnownRows(
        heaviest_steps(train.rows, train.indices, spec.train),
        [row for split in held_out for row in longest_rows(split.rows, split.indices)],
        spec.train.epochs * -(-len(train) // spec.train.batch_size),
        "Rows are as long as in the data.",
    )

    def job() -> Job:
        return read_job(spec, source, find_critic(spec, context.settings), context.settings, rows)

    devices = context.devices.gather(_own_device(context))
    smallest = min(devices, key=lambda device: device.memory_bytes or 0)
    found = context.devices.gather(_estimate(context, job, smallest))[0]
    if found:
        context.report.info("memory_estimate", found.verdict(), **found.model_dump(mode="json"))
    if found and not found.fits:
        context.report.warn("may_not_fit", found.warning())
    if (asked := spec.model.gradient_checkpointing) != "auto":
        return found, asked
    enabled = found is None or found.gradient_checkpointing
    reason = "the job would not fit its device otherwise" if found else "its need of memory is not known"
    if found and not enabled:
        reason = "the job fits without it" if found.fits else "it would save no memory"
    message = f"Gradient checkpointing is {'on' if enabled else 'off'}, since {reason}."
    context.report.info("gradient_checkpointing", message, enabled=enabled)
    return found, enabled


def estimate_afterwards(context: Context) -> Estimate | None:
    """For a kind that trains nothing, and so has nothing to decide."""
    spec, settings, model = context.task.spec, context.settings, context.task.spec.model

    def job() -> Job:
        datasets = {
            field: open_dataset(context.storage, each if isinstance(each, str) else context.cache / f"hub-{field}")
            for field, each in spec.datasets()
        }
        source = resolve_model(model.base, settings, revision=model.revision, trust_remote_code=model.trust_remote_code)
        renderer = load_renderer(source, settings, model, max_length=spec.data.max_length, finished=True)
        return read_job(spec, source, None, settings, read_rows(spec, datasets, renderer, _READING_SECONDS))

    return _estimate(context, job, _own_device(context))


def _estimate(context: Context, job: Callable[[], Job], device: Device) -> Estimate | None:
    """Only the main rank makes one."""
    try:
        return estimate(with_budget(job(), context.token_budget), device) if context.devices.is_main else None
    except Exception as error:  # no run is lost for its estimate
        cause = error.message if isinstance(error, PrefloopError) else f"{type(error).__name__}: {error}"
        context.report.info("no_memory_estimate", f"There is no estimate of the job's memory. {cause}")
        return None


def _own_device(context: Context) -> Device:
    """Of a GPU, only what other processes have left: the reward server may share it."""
    device = context.devices.device
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
        card = torch.cuda.get_device_properties(device)
        room = min(free + PROCESS_BYTES, card.total_memory)  # the estimate counts the context, which exists already
        return Device(id=str(device), name=card.name, memory_bytes=room)
    return Device(id="cpu", name="the CPU", memory_bytes=host_memory_bytes())


def reset_peak(context: Context) -> None:
    if context.devices.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(context.devices.device)


def own_peak(context: Context) -> dict[str, float]:
    """This rank's, under the name that says what it is."""
    if context.devices.device.type == "cuda":
        return {PEAK: torch.cuda.max_memory_allocated(context.devices.device)}
    return {
        PEAK_RESIDENT: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    }


def record_peak(context: Context, found: Estimate | None, peaks: list[dict[str, float]]) -> dict[str, float]:
    """Report the highest of the ranks' peaks beside the estimate. Returns both, as metrics of the result."""
    metrics = {name: float(max(peak[name] for peak in peaks)) for name in peaks[0]}
    metrics |= {ESTIMATED: float(found.memory_bytes)} if found else {}
    context.report.info("memory_peak", memory_sentence(metrics), **metrics)
    return metrics
