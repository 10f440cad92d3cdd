"""Whether a job fits a device, and the cheapest changes to its spec with which it does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from prefloop.errors import SpecError
from prefloop.estimate.job import Job
from prefloop.estimate.phases import phases
from prefloop.spec.estimate import GIB, MemoryParts, Remedy
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.kinds import parse_spec

Changes = dict[str, Any]

FRAGMENTATION = 0.1
PROCESS_BYTES = GIB
"""The CUDA context and its kernels or, on a CPU, Python and its libraries. NCCL takes as much again."""

_MOST_REMEDIES = 3
_LEAST_BUDGET = 512
_LEAST_LENGTH = 256


class Lever(NamedTuple):
    choices: list[Changes]
    """The mildest first."""
    adds_devices: bool = False


def total(parts: MemoryParts) -> int:
    return sum(vars(parts).values())


def peak_bytes(job: Job) -> int:
    return max(map(total, phases(job).values()))


def fixed_bytes(job: Job) -> int:
    return PROCESS_BYTES * (2 if job.on_gpu and job.spec.resources.ranks > 1 else 1)


def needed_bytes(job: Job) -> int:
    return round(peak_bytes(job) * (1 + FRAGMENTATION)) + fixed_bytes(job)


def changed(job: Job, changes: Changes) -> Job:
    """Raises SpecError where the spec would be refused."""
    document = job.spec.model_dump(mode="json")
    for path, value in changes.items():
        *sections, name = path.split(".")
        reduce(dict.__getitem__, sections, document)[name] = value
    return replace(job, spec=parse_spec(document))


def with_budget(job: Job, tokens: int) -> Job:
    return changed(job, {_budget_field(job): tokens})


def _budget_field(job: Job) -> str:
    return "train.token_budget" if isinstance(job.spec, TrainingJob) else "token_budget"


def resolved(job: Job, device_bytes: int | None) -> Job:
    """With `gradient_checkpointing: auto` decided: on where the job does not fit without it, and it helps."""
    if job.spec.model.gradient_checkpointing != "auto":
        return job
    off, on = (changed(job, {"model.gradient_checkpointing": value}) for value in (False, True))
    needed = needed_bytes(off)
    return on if device_bytes is not None and needed > device_bytes and needed_bytes(on) < needed else off


def fits(job: Job, device_bytes: int) -> bool:
    return needed_bytes(resolved(job, device_bytes)) <= device_bytes


def remedies(job: Job, device_bytes: int) -> list[Remedy]:
    """For each lever in turn, the least of it and of the cheaper ones that fits.

    More devices are a remedy of their own, and join the dearer levers only where nothing else will do.
    """
    levers = [lever for lever in _levers(job) if lever.choices]
    found: list[Changes] = []
    for with_devices in (False, True):
        for place, lever in enumerate(levers):
            cheaper = [each for each in levers[:place] if with_devices or not each.adds_devices]
            changes = _least(job, [*cheaper, lever], device_bytes) if len(found) < _MOST_REMEDIES else None
            if changes and not any(earlier.keys() <= changes.keys() for earlier in found):
                found.append(changes)
        if found:
            break
    return [Remedy(changes=each, memory_bytes=peak_bytes(resolved(changed(job, each), device_bytes))) for each in found]


def _least(job: Job, levers: list[Lever], device_bytes: int) -> Changes | None:
    """Pull every lever fully, and then let each go as far as the job still fits, the dearest first."""

    def merged(pulled: list[Changes]) -> Changes:
        return {field: value for changes in pulled for field, value in changes.items()}

    def works(pulled: list[Changes]) -> bool:
        try:
            return fits(changed(job, merged(pulled)), device_bytes)
        except SpecError:
            return False

    pulled: list[Changes] = []
    for lever in levers:
        pulled.append(next((each for each in reversed(lever.choices) if _is_valid(job, merged([*pulled, each]))), {}))
    if not works(pulled):
        return None
    for place in reversed(range(len(levers))):
        choices = [{}, *levers[place].choices]
        pulled[place] = next(each for each in choices if works([*pulled[:place], each, *pulled[place + 1 :]]))
    return merged(pulled)


def _is_valid(job: Job, changes: Changes) -> bool:
    try:
        changed(job, changes).prompts()  # a reply must still have room
    except SpecError:
        return False
    return True


def _levers(job: Job) -> Iterator[Lever]:
    """The cheapest first. Those that a kind's spec refuses drop out by themselves."""
    spec, model, trains = job.spec, job.spec.model, isinstance(job.spec, TrainingJob)
    yield Lever([{_budget_field(job): each} for each in _halvings(job.budget, _LEAST_BUDGET)])
    yield Lever([{"model.gradient_checkpointing": True}] if not model.gradient_checkpointing else [])
    yield Lever([{"model.attention": "auto"}] if model.attention == "eager" else [])
    yield Lever([{"model.dtype": "bfloat16"}] if job.network().computing > 2 else [])
    yield Lever([{"train.optimizer": "adamw_8bit"}] if trains else [])
    # The processes of a CPU share its memory, so more of them only add to the need.
    counts = [count for count in sorted({spec.resources.devices, 2, 4, 8}) if count >= spec.resources.devices]
    counts = [count for count in counts if count * spec.resources.nodes > job.shards and job.on_gpu]
    yield Lever([{"resources.devices": count, "resources.strategy": "fsdp"} for count in counts], adds_devices=True)
    yield Lever([{"model.lora": {"r": 16}}] if model.lora is None else [])
    narrower = {None: ["8bit", "4bit"], "8bit": ["4bit"], "4bit": []}[model.quantization]
    yield Lever([{"model.quantization": each} for each in narrower])
    yield Lever([{"data.max_length": each} for each in _halvings(job.max_length, _LEAST_LENGTH)])


def _halvings(value: int, least: int) -> list[int]:
    return [value >> times for times in range(1, value.bit_length()) if value >> times >= least]
