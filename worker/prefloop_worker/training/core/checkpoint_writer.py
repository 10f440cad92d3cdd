"""Writing checkpoints, one at a time, while training goes on."""

import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from safetensors.torch import save_file
from torch import Tensor

from prefloop.files import staged_folder
from prefloop.machine import host_memory_bytes
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.saving import StoredWeights, save_model, weights_to_save
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.checkpoints import CheckpointRecord
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.devices import local
from prefloop_worker.training.core.optimizer import Optimizer
from prefloop_worker.training.core.state_files import STATE_FILE, STATE_FOLDER, SavedTensors, write_shards

_SHARE_OF_FREE_MEMORY = 0.5


@dataclass(frozen=True)
class _Contents:
    record: CheckpointRecord
    manifest: Manifest
    weights: dict[str, Tensor]
    state: dict[str, Tensor]

    def tensors(self) -> dict[int, Tensor]:
        """Each once: a trained weight is in the model and in the state, and a tied one has two names."""
        return {id(tensor): tensor for tensor in (*self.weights.values(), *self.state.values())}

    def snapshot(self) -> "_Contents":
        """This rank's part in the host's memory, where later steps do not change it."""
        copies = {key: tensor.detach().to("cpu", copy=True) for key, tensor in self.tensors().items()}
        return replace(
            self,
            record=self.record.model_copy(deep=True),
            weights={name: copies[id(tensor)] for name, tensor in self.weights.items()},
            state={name: copies[id(tensor)] for name, tensor in self.state.items()},
        )


class CheckpointWriter:
    """All ranks call each method. Under FSDP each writes its part; otherwise the main one writes all."""

    def __init__(self, context: Context, network: Network, optimizer: Optimizer) -> None:
        self._context, self._devices = context, context.devices
        self._network, self._optimizer = network, optimizer
        self._group = self._devices.host_group()
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._in_flight: Future[None] | None = None

    def write(
        self,
        destination: Path,
        record: CheckpointRecord,
        manifest: Manifest,
        *,
        background: bool = False,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """`then` is called on the main rank once the checkpoint is whole and on the disk, by the thread that wrote."""
        self.wait()
        if not self._devices.sharded and not self._devices.is_main:
            self._in_flight = self._thread.submit(self._meet)
            return
        self._devices.release(self._network)
        contents = _Contents(record, manifest, weights_to_save(self._network), self._optimizer.tensors())
        if background and self._host_can_hold(contents):
            self._in_flight = self._thread.submit(self._write, destination, contents.snapshot(), then)
        else:
            self._write(destination, contents, then)

    def wait(self) -> None:
        """For the checkpoint in flight, whose error is raised here."""
        in_flight, self._in_flight = self._in_flight, None
        if in_flight:
            in_flight.result()

    def raise_if_failed(self) -> None:
        if self._in_flight and self._in_flight.done():
            self.wait()

    def close(self) -> None:
        """A job that fails for another reason still keeps the checkpoint in flight."""
        self._thread.shutdown()

    def _host_can_hold(self, contents: _Contents) -> bool:
        own = sum(local(tensor).nbytes for tensor in contents.tensors().values()), psutil.Process().memory_info().rss
        needed, resident = map(sum, zip(*(self._devices.gather(own) if self._devices.sharded else [own]), strict=True))
        free = min(psutil.virtual_memory().available, host_memory_bytes() - resident)
        if needed > _SHARE_OF_FREE_MEMORY * free:
            message = f"The host has too little memory for a copy of {needed / 1e9:,.1f} GB, so training waits for"
            self._context.report.info("saving_in_foreground", f"{message} this checkpoint to be written.")
        return needed <= _SHARE_OF_FREE_MEMORY * free

    def _meet(self) -> None:
        """A write ends on all ranks together: once any rank has failed, the supervisor ends them all."""
        self._devices.gather(None, self._group)

    def _write(self, destination: Path, contents: _Contents, then: Callable[[], None]) -> None:
        try:
            with ExitStack() as stack:
                if self._devices.sharded:
                    self._write_sharded(folder := self._shared_folder(destination, stack), contents)
                else:
                    folder = stack.enter_context(staged_folder(destination))
                    save_model(self._network, contents.manifest, checkpoint_model(folder), contents.weights)
                    state = {name: tensor.detach().contiguous() for name, tensor in contents.state.items()}
                    save_file(state, folder / STATE_FILE)
                if not self._devices.is_main:
                    return
                contents.record.write(folder)
            then()
        finally:
            contents.weights.clear()  # so that this copy is gone before the next is made
            contents.state.clear()
            self._meet()

    def _shared_folder(self, destination: Path, stack: ExitStack[bool | None]) -> Path:
        """The main rank stages it. If it cannot, all raise its error."""
        made: Path | OSError = destination
        try:
            if self._devices.is_main:
                made = stack.enter_context(staged_folder(destination))
        except OSError as error:
            made = error
        if isinstance(made := self._devices.gather(made, self._group)[0], OSError):
            raise made
        return made

    def _write_sharded(self, folder: Path, contents: _Contents) -> None:
        """The main rank makes the model folder from the ranks' files, so no weight passes between the ranks."""
        keys = {id(tensor): key for key, tensor in contents.state.items()}
        untrained = {id(tensor): name for name, tensor in contents.weights.items() if id(tensor) not in keys}
        parts = {folder / STATE_FOLDER: contents.state}
        if untrained:
            parts[folder / "untrained"] = {name: contents.weights[name] for name in untrained.values()}
        for path, tensors in parts.items():
            write_shards({key: tensor.detach() for key, tensor in tensors.items()}, path, self._group)
        if self._devices.is_main:
            files = {key: saved for saved in map(SavedTensors, parts) for key in saved}
            keys |= untrained
            weights = StoredWeights(
                {name: keys[id(each)] for name, each in contents.weights.items()}, lambda key: files[key][key]
            )
            save_model(self._network, contents.manifest, checkpoint_model(folder), weights)
            shutil.rmtree(folder / "untrained", ignore_errors=True)
