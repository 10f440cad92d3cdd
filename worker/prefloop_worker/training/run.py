"""One attempt at a job, on one rank."""

from pkgutil import resolve_name
from typing import Any

from prefloop.errors import OutOfMemory
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.precision import is_out_of_memory
from prefloop.settings import Settings
from prefloop.spec.estimate import Estimate, size_text
from prefloop.spec.kinds import KINDS
from prefloop_worker.protocol import Finished, Link, Stopped, Task
from prefloop_worker.training.core.context import Context, RowTooLarge
from prefloop_worker.training.core.devices import Devices, Interrupted
from prefloop_worker.training.core.loop import Loop
from prefloop_worker.training.core.memory import estimate_afterwards, own_peak, record_peak, reset_peak
from prefloop_worker.training.core.wandb_mirror import mirrored

_GATE = "prefloop_worker.training.kinds.evaluate.gate:compare_with_holder"


def run(task: Task, link: Link, settings: Settings) -> None:
    """Ends by reporting Finished or Stopped, or raises."""
    quiet_libraries()
    # Before W&B's thread starts: two that import side by side can see each other's half-made modules.
    objective = resolve_name(_GATE if task.gate else KINDS[task.spec.kind].objective)
    devices = Devices(task.spec.resources.strategy)
    with mirrored(link, task, settings, is_main=devices.is_main) as mirroring_link:
        context = Context(task, mirroring_link, settings, devices)
        with context.cleanup:
            outcome = _outcome(context, objective)
        context.report.send(outcome)
    devices.gather(None)  # no rank leaves while another still needs it


def _outcome(context: Context, kind: Any) -> Finished | Stopped:
    spec, is_gate = context.task.spec, context.task.gate is not None
    objective = kind(context, spec) if KINDS[spec.kind].makes and not is_gate else None
    reset_peak(context)
    try:
        outcome: Finished | Stopped = Loop(objective).run() if objective else kind(context, spec)
    except Interrupted:
        return Stopped()
    except (RowTooLarge, RuntimeError, MemoryError) as error:
        if not isinstance(error, RowTooLarge) and not is_out_of_memory(error):
            raise
        if is_gate:  # the job's estimate and peak are those of its training
            message = f"The comparison ran out of memory at a budget of {context.token_budget:,} tokens."
            raise OutOfMemory(message, token_budget=context.token_budget if context.computing else None) from error
        peak = own_peak(context)
        estimate = objective.estimate if objective else estimate_afterwards(context)
        record_peak(context, estimate, [peak])
        raise _out_of_memory(context, error, estimate) from error
    if is_gate:
        return outcome
    peaks = context.devices.gather(own_peak(context))
    metrics = record_peak(context, objective.estimate if objective else estimate_afterwards(context), peaks)
    if isinstance(outcome, Finished):
        outcome.metrics |= metrics
    return outcome


def _out_of_memory(context: Context, error: Exception, estimate: Estimate | None) -> OutOfMemory:
    foreseen = ""
    if estimate and estimate.fits is False:
        foreseen = f" The estimate is a need of {size_text(estimate.needed_bytes)}. {' Or: '.join(estimate.advice)}"
    if KINDS[context.task.spec.kind].makes:
        for_one_row = "`model.gradient_checkpointing`, `model.lora` or `model.quantization`"
        usual = (
            " Lower `train.token_budget`, or set `model.lora`, `model.gradient_checkpointing`, `model.quantization` or "
            "`resources.strategy: fsdp`."
        )
    else:
        for_one_row, usual = "`model.quantization`", " Lower `token_budget`, or set `model.quantization`."
    if isinstance(error, RowTooLarge):
        return OutOfMemory(f"{error} Lower `data.max_length`, or set {for_one_row}.{foreseen}")
    return OutOfMemory(
        f"The job ran out of memory at a budget of {context.token_budget:,} tokens.{foreseen or usual}",
        token_budget=context.token_budget if context.computing else None,
    )
