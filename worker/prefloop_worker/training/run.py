"""One attempt at a job, on one rank."""

from prefloop.errors import OutOfMemory
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.precision import is_out_of_memory
from prefloop.settings import Settings
from prefloop_worker.protocol import Finished, Link, Stopped, Task
from prefloop_worker.training.core.context import Context, RowTooLarge
from prefloop_worker.training.core.devices import Devices, Interrupted
from prefloop_worker.training.core.loop import Loop
from prefloop_worker.training.core.wandb_mirror import mirrored
from prefloop_worker.training.kinds.evaluate.job import evaluate
from prefloop_worker.training.kinds.kto.objective import KtoObjective
from prefloop_worker.training.kinds.ppo.objective import PpoObjective
from prefloop_worker.training.kinds.reward_model.objective import RewardModelObjective


def run(task: Task, link: Link, settings: Settings) -> None:
    """Ends by reporting Finished or Stopped, or raises."""
    quiet_libraries()
    devices = Devices(task.spec.resources.strategy)
    with mirrored(link, task, settings, is_main=devices.is_main) as mirroring_link:
        context = Context(task, mirroring_link, settings, devices)
        context.report.send(_outcome(context))
    devices.gather(None)  # no rank leaves while another still needs it


def _outcome(context: Context) -> Finished | Stopped:
    try:
        return _run_kind(context)
    except Interrupted:
        return Stopped()
    except RowTooLarge as error:
        raise error.error from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            f"The job ran out of memory at a budget of {context.token_budget:,} tokens. Lower `train.token_budget`, "
            "or set `model.lora`, `model.gradient_checkpointing`, `model.quantization` or `resources.strategy: fsdp`.",
            token_budget=context.token_budget if context.computing else None,
        ) from error


def _run_kind(context: Context) -> Finished | Stopped:
    spec = context.task.spec
    if spec.kind == "reward_model":
        return Loop(context, RewardModelObjective(context, spec), spec.train).run()
    if spec.kind == "kto":
        return Loop(context, KtoObjective(context, spec), spec.train).run()
    if spec.kind == "ppo":
        return Loop(context, PpoObjective(context, spec), spec.train).run()
    return evaluate(context, spec)
