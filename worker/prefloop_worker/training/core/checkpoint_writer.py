"""Writing checkpoints, one at a time, while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import psutil
from safetensors.torch import save_file
from torch import Tensor

from prefloop.errors import TrainingError
from prefloop.files import staged_folder
from prefloop.machine import host_memory_bytes
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.saving import save_model, weights_to_save
from prefloop.storage.base import StoredFile
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import Manifest
from prefloop_worker.failures import FailedElsewhere, describe_failure
from prefloop_worker.protocol import Failed
from prefloop_worker.training.core.checkpoints import CheckpointRecord
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.devices import local
from prefloop_worker.training.core.optimizer import Optimizer
from prefloop_worker.training.core.state_files import STATE_FILE, STATE_FOLDER, write_shards
from prefloop_worker.training.core.whole_weights import weights_on_main

_SHARE_OF_FREE_MEMORY = 0.5

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Contents:
    record: CheckpointRecord
    manifest: Manifest
    weights: dict[str, Tensor]
    state: dict[str, Tensor]

    def tensors(self) -> dict[int, Tensor]:
        """Each once: a trained weight is in the model and in the state, and a tied one has two names."""
        return {id(tensor): tensor for tensor in (*self.weights.values(), *self.state.values())}

    def clear(self) -> None:
        """So that a copy is gone before the upload, and before the next is made."""
        self.weights.clear()
        self.state.clear()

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
        then: Callable[[], None] | None = None,
    ) -> None:
        """`then` is called on the main rank once the checkpoint is stored, by the thread that wrote it.

        Without that it is a trial, which stays on the disk.
        """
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
        needed, resident = map(
            sum, zip(*(self._devices.on_this_node(own) if self._devices.sharded else [own]), strict=True)
        )
        free = min(psutil.virtual_memory().available, host_memory_bytes() - resident)
        if needed > _SHARE_OF_FREE_MEMORY * free:
            message = f"The host has too little memory for a copy of {needed / 1e9:,.1f} GB, so training waits for"
            self._context.report.info("saving_in_foreground", f"{message} this checkpoint to be written.")
        return needed <= _SHARE_OF_FREE_MEMORY * free

    def _meet(self) -> None:
        """A write ends on all ranks together: once any rank has failed, the supervisor ends them all."""
        self._devices.gather(None, self._group)

    def _write(self, destination: Path, contents: _Contents, then: Callable[[], None] | None) -> None:
        storage = self._context.storage
        try:
            uploaded = {}
            if self._devices.sharded:
                uploaded = self._write_sharded(destination, contents, is_kept=then is not None)
            else:
                self._write_whole(destination, contents)
            contents.clear()
            if then and self._devices.is_main:
                storage.commit(destination, uploaded, self._context.report.alive)
                then()
                storage.uncache(destination)
        finally:
            contents.clear()
            self._meet()

    def _write_whole(self, destination: Path, contents: _Contents) -> None:
        with staged_folder(destination) as folder:
            save_model(self._network, contents.manifest, checkpoint_model(folder), contents.weights)
            state = {name: tensor.detach().contiguous() for name, tensor in contents.state.items()}
            save_file(state, folder / STATE_FILE)
            contents.record.write(folder)

    def _write_sharded(self, destination: Path, contents: _Contents, *, is_kept: bool) -> dict[str, StoredFile]:
        """Each rank writes and uploads its own part of the state. Returns what has been uploaded."""
        context, is_main = self._context, self._devices.is_main
        with ExitStack() as stack:
            staged = self._together(lambda: stack.enter_context(staged_folder(destination)).name if is_main else "")
            folder = destination.with_name(staged[0])
            stack.callback(lambda: None if is_main else context.storage.uncache(folder))
            written = self._together(lambda: write_shards(contents.state, folder / STATE_FOLDER, self._group))
            shards = [f"{STATE_FOLDER}/{name}" for names in written for name in names]
            own = {f"{STATE_FOLDER}/{name}": folder / STATE_FOLDER / name for name in written[self._devices.rank]}
            self._together(lambda: self._write_model(folder, contents))
            contents.clear()
            parts = self._together(
                lambda: context.storage.upload(destination, own if is_kept else {}, context.report.alive)
            )
            self._together(lambda: self._seal(folder, contents.record, shards, stack) if is_main else None)
        return {name: stored for part in parts for name, stored in part.items()}

    def _write_model(self, folder: Path, contents: _Contents) -> None:
        with weights_on_main(contents.weights, self._devices, self._group) as weights:
            if self._devices.is_main:
                save_model(self._network, contents.manifest, checkpoint_model(folder), weights)

    def _seal(self, folder: Path, record: CheckpointRecord, shards: list[str], staging: ExitStack[bool | None]) -> None:
        if not self._context.settings.has_bucket and not all((folder / name).exists() for name in shards):
            raise TrainingError(
                "The job's nodes do not see each other's files. Give every worker the same PREFLOOP_STORAGE_URL, or a "
                "shared PREFLOOP_HOME, then resume the job.",
                code="job_folder_missing",
            )
        record.write(folder, shards)
        staging.close()

    def _together(self, work: Callable[[], Value]) -> list[Value]:
        """Each rank's result. If one fails, all raise, so that none takes the checkpoint for stored."""
        devices = self._devices
        try:
            result = work()
        except BaseException as error:
            devices.gather(describe_failure(error), self._group)
            raise
        results = devices.gather(result, self._group)
        for rank, each in enumerate(results):
            if isinstance(each, Failed):
                node = rank // devices.ranks_per_node
                if node != devices.rank // devices.ranks_per_node:
                    each.message = f"Node {node}: {each.message}"
                raise FailedElsewhere(each)
        return results
