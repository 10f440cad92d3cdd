"""Replaying a decoding step as one CUDA graph, in place of a few thousand launches from Python."""

import logging
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_WATCHING = threading.Lock()


class Graphs:
    """Captures one step after another, all in one pool of memory.

    `torch.cuda.graph` would wait for the device, and hand back the memory that the next update is about to use again.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._last: Any = None
        """Keeps the pool alive."""

    def __call__(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Each replay overwrites the last one's result. The caller keeps alive all that `step` reads and writes."""
        graph, own = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(own)
        with torch.cuda.stream(self._stream):
            # This also lets libraries set themselves up, which a capture does not allow.
            if not (waits := waits_for_device(step)):
                graph.capture_begin(self._last and self._last.pool(), capture_error_mode="thread_local")
                try:
                    result = step()
                finally:
                    graph.capture_end()
        own.wait_stream(self._stream)
        if waits:  # a mixture of experts picks its kernels by the number of rows
            logger.info("With this many replies the model's own code reads from the device, so no graph is used.")
            return step
        self._last = graph

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


def waits_for_device(step: Callable[[], object]) -> bool:
    """Such a step cannot be captured, and trying would leave CUDA's allocator and generator in a bad state."""
    seen: list[tuple[int, str]] = []
    with _WATCHING, warnings.catch_warnings(action="always"):
        # Both switches are the whole process's, and a server's other threads do wait.
        warnings.showwarning = lambda message, *_, **__: seen.append((threading.get_ident(), str(message)))
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any(thread == threading.get_ident() and "called a synchronizing" in message for thread, message in seen)
