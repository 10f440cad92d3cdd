"""Checkpoints: a model folder ready to publish, and everything that an exact resume needs."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from prefloop.errors import PrefloopError, TrainingError
from prefloop.files import read_record, write_record
from prefloop.storage.base import DamagedFile
from prefloop.storage.layout import CHECKPOINT_MODEL, checkpoint_model
from prefloop.storage.manifest import BaseRef
from prefloop.storage.model_source import ADAPTER_CONFIG_FILE, ADAPTER_FILE, HEAD_FILE, INDEX_FILE, WEIGHTS_FILE
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.devices import Devices
from prefloop_worker.training.core.optimizer import Optimizer
from prefloop_worker.training.core.pins import TokenizerPin
from prefloop_worker.training.core.skips import SkippedUpdates
from prefloop_worker.training.core.state_files import STATE_FILE, SavedTensors

_RECORD_FILE = "checkpoint.json"


class Evaluated(BaseModel):
    step: int
    score: float
    metrics: dict[str, float]


class LoopState(BaseModel):
    step: int = 0
    train_seconds: float = 0.0
    first: Evaluated | None = None
    latest: Evaluated | None = None
    best: Evaluated | None = None
    evaluations_without_gain: int = 0
    unlogged: dict[str, list[float]] = {}
    """The metrics of the steps since the last logged one."""
    train_metrics: dict[str, float] = {}
    skips: SkippedUpdates = SkippedUpdates()


class _Damaged(Exception):
    """A file was read, and its content is wrong. A failed read proves nothing, and is never this."""


class CheckpointRecord(BaseModel):
    format_version: int = 3
    """Versions 1 and 2 are never sharded, and have no `files`; 1 has no `base_digest`, `tokenizer` or `loop.skips`."""
    base: BaseRef
    base_digest: str | None = None
    tokenizer: TokenizerPin | None = None
    loop: LoopState
    objective: dict[str, Any]
    files: list[str] = []
    """Those that hold or index tensors, within the checkpoint's folder."""

    def write(self, folder: Path, shards: Iterable[str] = ()) -> None:
        """Once all else is in `folder`, but for the `shards` of other nodes."""
        paths = [*folder.rglob("*.safetensors"), *folder.rglob(INDEX_FILE)]
        files = sorted({*shards, *(path.relative_to(folder).as_posix() for path in paths)})
        write_record(folder / _RECORD_FILE, self.model_copy(update={"files": files}))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Also looks at each weights file, so that one which is lost or cut is found before any model is loaded."""
        try:
            record = read_record(folder / _RECORD_FILE, cls)
        except (ValueError, TypeError, AttributeError) as error:
            fault = "is no checkpoint's record" if isinstance(error, ValidationError) else "is no JSON object"
            raise _Damaged(f"{_RECORD_FILE} {fault}") from error
        for path in [folder / name for name in record.files] or _unlisted_files(folder):
            try:
                # Opened here as well, since safetensors calls any file that it cannot open a missing one.
                with path.open("rb"), safe_open(path, "pt") if path.name != INDEX_FILE else nullcontext():
                    pass
            except SafetensorError as error:
                raise _Damaged(f"{path.name}: {error}") from error
        return record


def _unlisted_files(folder: Path) -> list[Path]:
    """Those of a checkpoint before version 3."""
    model = checkpoint_model(folder)
    found = sorted(path for path in model.iterdir() if path.suffix == ".safetensors")
    if all(path.name == HEAD_FILE for path in found):
        found.append(model / (ADAPTER_FILE if (model / ADAPTER_CONFIG_FILE).exists() else WEIGHTS_FILE))
    return [folder / STATE_FILE, *found]


def require_mounted(checkpoints: Path, devices: Devices) -> None:
    """A checkpoint on a bare mount point would be hidden later, and the older ones would have been pruned for it."""
    with devices.failing_together():
        if devices.is_main and not checkpoints.is_dir():
            raise TrainingError(
                "The job's folder has gone from under PREFLOOP_HOME. Mount the artifact folder, then resume the job.",
                code="job_folder_missing",
            )


def choose_checkpoint(context: Context) -> tuple[Path, CheckpointRecord] | None:
    """The newest checkpoint that is not damaged, the same on all ranks. None only where the job has none at all."""
    task, devices, chosen = context.task, context.devices, None
    if task.resume_from is None:
        return None
    folders = [context.storage.layout.root / each for each in (task.resume_from, *task.older_checkpoints)]
    with devices.failing_together():
        if devices.is_main:
            chosen = _newest_sound(context, folders)
        else:
            with suppress(OSError, PrefloopError):  # meanwhile, since the newest is nearly always the one
                _fetch_state(context, folders[0])
    chosen = devices.gather(chosen)[0]
    assert chosen is not None
    folder, record = folders[chosen[0]], chosen[1]
    _fetch_state(context, folder)
    return folder, record


def _fetch_state(context: Context, folder: Path) -> None:
    """Of the model, only the tokenizer is looked at again."""
    context.storage.find(folder).fetch(
        lambda name: not name.startswith(f"{CHECKPOINT_MODEL}/") or name.endswith(".json")
    )


def _newest_sound(context: Context, folders: list[Path]) -> tuple[int, CheckpointRecord]:
    resume = f"`prefloop jobs resume {context.task.job_id} --from-step"
    damage: list[str] = []
    for place, folder in enumerate(folders):
        try:
            context.storage.find(folder).fetch(pulse=context.report.alive)
            record = CheckpointRecord.read(folder)
        except (_Damaged, DamagedFile) as error:
            damage.append(f"The checkpoint of step {_step(folder)} is damaged ({str(error).partition('. ')[0]}).")
        except OSError as error:
            older = _step(folders[place + 1]) if folder != folders[-1] else "0"
            raise TrainingError(
                f"The checkpoint of step {_step(folder)} cannot be read ({error}). Everything is kept: resume the job "
                f"once its files can be read. If they are lost for good, {resume} {older}` gives it up.",
                code="checkpoint_unreadable",
            ) from error
        else:
            if damage:
                message = f"{' '.join(damage)} The job goes on from the one of step {record.loop.step}."
                context.report.warn("bad_checkpoint", message, step=record.loop.step)
            return place, record
    raise TrainingError(
        f"{' '.join(damage)} The job has no other. Everything is kept: restore the files and resume the job, or "
        f"start it over with {resume} 0`.",
        code="bad_checkpoint",
    )


def _step(folder: Path) -> str:
    return folder.name.removeprefix("step-")


def restore_optimizer(folder: Path, optimizer: Optimizer) -> None:
    tensors = SavedTensors.of(folder)
    if name := optimizer.misfit(tensors):
        raise TrainingError(
            f"The checkpoint of step {_step(folder)} does not fit the model: they differ in {name}. Everything is "
            "kept. Put back the `model.base` and the libraries that the job started with, and resume it.",
            param="model.base",
            code="checkpoint_mismatch",
        )
    optimizer.restore(tensors)
