"""Checkpoints: a model folder ready to publish, and everything that an exact resume needs."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from prefloop.errors import TrainingError
from prefloop.files import read_record, staged_folder, write_record
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.saving import save_model, weights_to_save
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop_worker.training.core.devices import Devices
from prefloop_worker.training.core.optimizer import Optimizer

_RECORD_FILE = "checkpoint.json"
_STATE_FILE = "state.safetensors"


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


class CheckpointRecord(BaseModel):
    format_version: int = 1
    base: BaseRef
    loop: LoopState
    objective: dict[str, Any]

    def write(
        self, destination: Path, manifest: Manifest, network: Network, optimizer: Optimizer, devices: Devices
    ) -> None:
        devices.release(network)
        weights = devices.collect(weights_to_save(network))
        state = devices.collect(optimizer.tensors())
        if devices.is_main:
            with staged_folder(destination) as folder:
                save_model(network, manifest, checkpoint_model(folder), weights)
                save_file({name: tensor.detach().contiguous() for name, tensor in state.items()}, folder / _STATE_FILE)
                write_record(folder / _RECORD_FILE, self)

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return read_record(folder / _RECORD_FILE, cls)
        except (OSError, ValueError) as error:
            raise _damaged(folder, error) from error


def restore_optimizer(folder: Path, optimizer: Optimizer) -> None:
    try:
        optimizer.restore(load_file(folder / _STATE_FILE))  # mapped, so no rank holds the whole state in memory
    except (OSError, SafetensorError) as error:
        raise _damaged(folder, error) from error


def _damaged(folder: Path, error: Exception) -> TrainingError:
    return TrainingError(f"The checkpoint {folder.name} cannot be read: {error}", code="bad_checkpoint")
