"""Whether the disk has room for the checkpoints that a run is going to keep."""

import shutil

from prefloop.errors import TrainingError
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.saving import weights_to_save
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.optimizer import Optimizer


def checkpoint_bytes(network: Network, optimizer: Optimizer) -> int:
    """The model's weights, and each trained weight again with Adam's two moments."""
    model = {id(weight): weight for weight in weights_to_save(network).values()}  # tied ones are saved once
    weights = [*model.values(), *optimizer.weights.values()]
    return sum(weight.numel() * weight.element_size() for weight in weights) + optimizer.state_bytes()


def check_room(context: Context, size_bytes: int, *, saves: int, keep: int, keeps_best: bool) -> None:
    """`saves` is how many more checkpoints the run expects to write. An old one goes only once a new one is whole."""
    task, devices = context.task, context.devices
    total, _, free = devices.gather(tuple(shutil.disk_usage(context.folder.path)))[0]
    if not total:  # some FUSE and object-store mounts report no size
        return
    present = len(task.older_checkpoints) + (task.resume_from is not None)
    least, most = (min(saves, max(kept + 1 - present, 1)) for kept in (keep, keep + keeps_best))
    if context.settings.has_bucket:  # each leaves this disk once it is uploaded
        least = most = 1

    def shortage(count: int) -> str:
        return (
            f"room for {count:,} more checkpoint{'s' * (count != 1)} of {_size(size_bytes)}, and the disk under "
            f"PREFLOOP_HOME has {_size(free)} free."
        )

    if free < least * size_bytes:
        raise TrainingError(
            f"The job needs {shortage(least)} Free {_size(least * size_bytes - free)} and resume the job, or submit "
            "it with `model.lora` or a lower `train.keep_checkpoints`.",
            code="disk_full",
        )
    if free < most * size_bytes:
        message = f"Should its best checkpoint be an old one, the job needs {shortage(most)} Free some room."
        context.report.warn_once("low_disk", message)


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:,.1f} MB"
