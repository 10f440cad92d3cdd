"""Replaying a decoding step as one CUDA graph, in place of a few thousand launches from Python."""

import gc
import logging
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from prefloop.modeling.sampling.slots import Step

logger = logging.getLogger(__name__)

_ALONE = threading.RLock()
"""What is switched and freed here is the whole process's, and a server has a thread for each device."""


class Graphs:
    """Captures one step after another, all in one pool of memory.

    `torch.cuda.graph` would wait for the device, and hand back the memory that the next update is about to use again.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._last: Any = None
        """Keeps the pool alive."""

    def __call__(self, step: Step) -> Step:
        """Each replay overwrites the last one's result. The caller keeps alive all that `step` reads and writes."""
        own = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(own)
        with _ALONE, torch.cuda.stream(self._stream):
            replay = self._replay_of(step)
        own.wait_stream(self._stream)
        return replay

    def _replay_of(self, step: Step) -> Step:
        # This also lets libraries set themselves up, which a capture does not allow.
        if waits_for_device(step):  # a mixture of experts picks its kernels by the number of rows
            logger.warning("With this many replies the model's own code reads from the device, so no graph is used.")
            return step
        with suppress(torch.OutOfMemoryError):
            return self._capture(step)
        torch.cuda.empty_cache()  # which the allocator does not do by itself during a capture
        return self._capture(step)

    def _capture(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        # cuBLAS must take its workspace from the pool: any other is freed as soon as an older graph is destroyed.
        torch._C._cuda_clearCublasWorkspaces()
        graph.capture_begin(self._last and self._last.pool(), capture_error_mode="thread_local")
        gc.disable()  # it could destroy a dead graph, which a capture does not allow
        try:
            result = step()
        finally:
            graph.capture_end()
            gc.enable()
            torch._C._cuda_clearCublasWorkspaces()
        self._last = graph

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


def waits_for_device(step: Callable[[], object]) -> bool:
    """Such a step cannot be captured, and trying would leave CUDA's allocator and generator in a bad state."""
    seen: list[tuple[int, str]] = []
    with _ALONE, warnings.catch_warnings(action="always"):
        # Other threads do wait.
        warnings.showwarning = lambda message, *_, **__: seen.append((threading.get_ident(), str(message)))
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any(thread == threading.get_ident() and "called a synchronizing" in message for thread, message in seen)
