"""A reward that keeps child processes between its calls."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefloop.rewards.base import Call, Reward
from prefloop.rewards.child.process import Child, Stop
from prefloop.spec.rewards import RewardSpec


class ChildReward(Reward):
    def __init__(self, field: str, spec: RewardSpec, children: Sequence[Child]) -> None:
        super().__init__(field, spec)
        self.children = children
        self._lock, self._closed = threading.Lock(), threading.Event()

    @contextmanager
    def turn(self, call: Call[Any]) -> Iterator[Stop]:
        """One call at a time has the processes, and one that fails or is abandoned leaves none running."""
        closed = self._closed
        with self._lock:
            try:
                yield lambda: call.abandoned or closed.is_set()
            except BaseException:
                self._end()
                raise

    def close(self) -> None:
        """It stops the calls that are under way or waiting. A later one starts new processes."""
        closed, self._closed = self._closed, threading.Event()
        closed.set()
        with self._lock:
            self._end()

    def _end(self) -> None:
        for child in self.children:
            child.end()
