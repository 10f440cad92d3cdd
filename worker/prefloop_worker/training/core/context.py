"""What every objective works with: its task, its devices, and running rows through a network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows, shared_micro_batches
from prefloop.modeling.forward.network import Network
from prefloop.modeling.limits import ENOUGH_TOKENS
from prefloop.modeling.precision import is_out_of_memory, upload
from prefloop.settings import Settings
from prefloop.storage.opening import open_storage
from prefloop_worker.protocol import Link, Task
from prefloop_worker.training.core.devices import Devices, Interrupted
from prefloop_worker.training.core.reporter import Reporter

Measure = Callable[[list[int]], Sequence[Tensor]]
"""From a micro-batch's indices to a tensor for each of its rows, on the device. They may differ in length."""


class Context:
    """All ranks hold all of a step's rows, compute their own share, and get all results back."""

    def __init__(self, task: Task, link: Link, settings: Settings, devices: Devices) -> None:
        self.task = task
        self.settings = settings
        self.devices = devices
        self.storage = open_storage(settings)
        layout = self.storage.layout
        self.folder = layout.attempt(task.job_id, task.attempt)
        self.cache = layout.job_cache(task.job_id)
        self.report = Reporter(link, self.folder.artifacts, is_main=devices.is_main)
        self.token_budget = task.budget_in_force(devices.device.type)
        self.computing = False
        """Whether the models have loaded, so that a smaller token budget could cure a lack of memory."""
        self.cleanup = ExitStack()
        """Closed when the attempt ends, however it ends."""
        self._link = link
        self._interruptible = True

    def pulse(self) -> None:
        """Call often in long work that a rank does alone, in `devices.failing_together()`. May raise Interrupted."""
        self.report.alive()
        if self._interruptible and self._link.stop_requested():
            raise Interrupted

    def stop_requested(self) -> bool:
        """The same answer on every rank."""
        return any(self.devices.gather(self._link.stop_requested()))

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """For work that must finish once it has begun, because it changes state."""
        before, self._interruptible = self._interruptible, False
        try:
            yield
        finally:
            self._interruptible = before

    def map(self, network: Network, rows: Rows, compute: Measure) -> list[Tensor]:
        """One tensor for each row, without gradients and on the CPU. The host waits for the device once."""
        return _download(self._measure(network, rows, compute))

    def map_on_device(self, network: Network, rows: Rows, compute: Measure) -> Tensor:
        """The same, one row after another and on the device. With one device the host does not wait."""
        joined = torch.cat(self._measure(network, rows, compute))
        return joined if self.devices.count == 1 else upload(joined, self.devices.device)

    def _measure(self, network: Network, rows: Rows, compute: Measure) -> list[Tensor]:
        try:
            with torch.no_grad():
                return self._run(network, rows, lambda batch, counts: compute(batch))
        finally:
            self.devices.release(network)

    def backward(
        self, network: Network, rows: Rows, compute: Callable[[list[int]], tuple[Tensor, Tensor]], *, scale: float
    ) -> Tensor:
        """Accumulate the gradient of `scale` × the sum of all micro-batches' losses.

        `compute` returns a micro-batch's summed loss and a row of statistics for each of its rows, [batch, k].
        Returns the statistics of all rows, in their order.
        """

        def run_one(batch: list[int], counts: bool) -> Sequence[Tensor]:
            loss, statistics = compute(batch)
            (loss * (scale if counts else 0.0)).backward()
            return statistics.detach().unbind()

        return torch.stack(self._run(network, rows, run_one)).cpu()

    def _run(
        self, network: Network, rows: Rows, compute: Callable[[list[int], bool], Sequence[Tensor]]
    ) -> list[Tensor]:
        """With one device the results stay on it."""
        devices, self.computing = self.devices, True
        enough = ENOUGH_TOKENS.get(devices.device.type)
        shares = shared_micro_batches(
            rows,
            self.token_budget,
            packed=network.packed,
            attention=network.attention,
            shares=devices.count,
            enough=enough,
        )
        own = shares[devices.rank]
        results: dict[int, Tensor] = {}
        with devices.failing_together():
            # Sharded ranks gather weights together, so one that runs out of rows repeats one that does not count.
            for turn in range(max(map(len, shares)) if devices.sharded else len(own)):
                with devices.failing_together() if devices.sharded else nullcontext():
                    self.pulse()
                batch = own[turn] if turn < len(own) else [0]
                outputs = self._guard_memory(rows, batch, turn < len(own), compute)
                if turn < len(own):
                    results.update(zip(batch, outputs, strict=True))
        if devices.count > 1:
            # As copies, since pickling a view would send all rows with each.
            sent = dict(zip(results, map(torch.clone, _download(list(results.values()))), strict=True))
            results = {index: result for share in devices.gather(sent) for index, result in share.items()}
        return [results[index] for index in range(len(rows))]

    def _guard_memory(
        self, rows: Rows, batch: list[int], counts: bool, compute: Callable[[list[int], bool], Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        try:
            return compute(batch, counts)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or len(batch) > 1:
                raise
            tokens = max(len(text.ids) for text in rows[batch[0]])
            raise RowTooLarge(f"A single row of {tokens:,} tokens does not fit in memory.") from error


def _download(tensors: list[Tensor]) -> list[Tensor]:
    return list(torch.cat(tensors).cpu().split([len(each) for each in tensors])) if tensors else []


class RowTooLarge(Exception):
    """One row alone exhausted the memory. Not a PrefloopError, so that no rank waits for the others to agree."""
