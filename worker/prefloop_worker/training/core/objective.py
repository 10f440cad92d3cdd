"""What the loop asks of a job kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.models import Start
from prefloop_worker.training.core.optimizer import Optimizer


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    score: float
    """Decides which checkpoint is best: higher is better."""


def merge_sets(by_name: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """The first dataset's metrics under their bare names and, where there are several, each one's as `name/metric`."""
    merged = dict(next(iter(by_name.values())))
    if len(by_name) > 1:
        merged |= {f"{name}/{key}": value for name, metrics in by_name.items() for key, value in metrics.items()}
    return merged


class Objective(ABC):
    """Owns a step, an evaluation and its own state. The loop owns when they happen.

    All randomness comes from the seed and the step, so a checkpoint needs no generator state. A step that raises
    `Interrupted` or `Unavailable` must have changed nothing but gradients: the loop then saves the step before it.
    Every method is called on all ranks, and must return and raise alike on all.
    """

    start: Start[Any]
    """The network that is published, and where it came from."""
    optimizer: Optimizer
    steps_per_epoch: int
    evaluates: bool

    @abstractmethod
    def step(self, step: int) -> dict[str, float]:
        """Train once, counting from 1. Returns the metrics to log, with `loss` among them."""

    @abstractmethod
    def evaluate(self, step: int) -> Evaluation:
        """Measure the model as it is after `step` steps, changing no weight."""

    def ended_early(self) -> bool:
        """Whether the last step found a reason of the objective's own to train no further."""
        return False

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        """Describe the model as it is now. `hurried` means that the process is about to be stopped."""
        return self.start.manifest(step)

    def state(self) -> dict[str, Any]:
        """What resuming needs besides the optimizer and its weights, as JSON values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027 (most objectives have no state)
        """The reverse of `state`."""
