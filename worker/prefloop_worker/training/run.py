"""One attempt at a job, on one rank."""

from pkgutil import resolve_name
from typing import Any

from prefloop.errors import OutOfMemory
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.precision import is_out_of_memory
from prefloop.settings import Settings
from prefloop.spec.kinds import KINDS
from prefloop_worker.protocol import Finished, Link, Stopped, Task
from prefloop_worker.training.core.context import Context, RowTooLarge
from prefloop_worker.training.core.devices import Devices, Interrupted
from prefloop_worker.training.core.loop import Loop
from prefloop_worker.training.core.wandb_mirror import mirrored


def run(task: Task, link: Link, settings: Settings) -> None:
    """Ends by reporting Finished or Stopped, or raises."""
    quiet_libraries()
    # Before W&B's thread starts: two that import side by side can see each other's half-made modules.
    objective = resolve_name(KINDS[task.spec.kind].objective)
    devices = Devices(task.spec.resources.strategy)
    with mirrored(link, task, settings, is_main=devices.is_main) as mirroring_link:
        context = Context(task, mirroring_link, settings, devices)
        context.report.send(_outcome(context, objective))
    devices.gather(None)  # no rank leaves while another still needs it


def _outcome(context: Context, objective: Any) -> Finished | Stopped:
    spec = context.task.spec
    try:
        return Loop(objective(context, spec)).run() if KINDS[spec.kind].makes else objective(context, spec)
    except Interrupted:
        return Stopped()
    except RowTooLarge as error:
        raise OutOfMemory(str(error)) from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            f"The job ran out of memory at a budget of {context.token_budget:,} tokens. Lower `train.token_budget`, "
            "or set `model.lora`, `model.gradient_checkpointing`, `model.quantization` or `resources.strategy: fsdp`.",
            token_budget=context.token_budget if context.computing else None,
        ) from error
