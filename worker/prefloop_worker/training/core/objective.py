"""What the loop asks of a job kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.precision import dtype_name
from prefloop.spec.estimate import Estimate
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.kinds import KINDS
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.data import DataSource
from prefloop_worker.training.core.memory import plan_training
from prefloop_worker.training.core.models import StartingModel, describe_model, load_network, report_path
from prefloop_worker.training.core.optimizer import Optimizer, ParameterGroup
from prefloop_worker.training.core.row_sets import save_held_out
from prefloop_worker.training.core.splits import Batches
from prefloop_worker.training.core.tokenized import Facts

Spec = TypeVar("Spec", bound=TrainingJob)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    score: float
    """Decides which checkpoint is best: higher is better."""


class Objective(ABC, Generic[Spec]):
    """Owns a step, an evaluation and its own state. The loop owns when they happen.

    The loop calls `restore` if the job is resumed, and then `prepare`. So a constructor only sets up the state of a
    fresh start, and what a checkpoint has pinned is known before anything is fetched or loaded.

    All randomness comes from the seed and the step, so a checkpoint needs no generator state. A step that raises
    `Interrupted` or `Unavailable` must have changed nothing but gradients: the loop then saves the step before it.
    Every method is called on all ranks, and must return and raise alike on all.
    """

    network: Any
    """What is trained and published: a `Policy` or a `RewardModel`, as the table of kinds says."""

    def __init__(self, context: Context, spec: Spec) -> None:
        self.context = context
        self.spec = spec
        self.estimate: Estimate | None = None

    @abstractmethod
    def step(self, step: int) -> dict[str, float]:
        """Train once, counting from 1. Returns the metrics to log, with `loss` among them."""

    @abstractmethod
    def evaluate(self, step: int) -> Evaluation:
        """Measure the model on `held_out` as it is after `step` steps, changing no weight."""

    def state(self) -> dict[str, Any]:
        """What resuming needs besides the optimizer and its weights, as JSON values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """The reverse of `state`."""

    def prepare(self, start: StartingModel) -> None:
        self.start = start
        self.read_data()
        self._plan_memory()
        self.load_networks()
        self.optimizer = Optimizer(self.parameter_groups(), self.spec.train, self.context.devices, self.network.dtype)

    def _plan_memory(self) -> None:
        """From here on, `spec.model.gradient_checkpointing` is never `auto`."""
        self.estimate, enabled = plan_training(self.context, self.spec, self.start.source, self.train, self.held_out)
        model = self.spec.model.model_copy(update={"gradient_checkpointing": enabled})
        self.spec = self.spec.model_copy(update={"model": model})

    def read_data(self) -> None:
        """Also the place to refuse whatever can be refused, since no weights have been read yet."""
        source = DataSource(self.context, self.start.renderer, self.spec.prompt_sampling(), self.facts())
        self.train, self.held_out = source.training_splits(self.spec.data, self.spec.train.seed)
        if self.spec.is_gated and self.context.devices.is_main:
            save_held_out(self.context, self.held_out)
        self.batches = Batches(self.train, self.spec.train)
        self.total_steps = self.spec.train.max_steps or self.spec.train.epochs * self.batches.steps_per_epoch

    def facts(self) -> Facts:
        return {}

    def load_networks(self) -> None:
        context, spec, devices = self.context, self.spec, self.context.devices
        kind: Any = Policy if KINDS[spec.kind].makes == "policy" else RewardModel
        self.network = network = load_network(context, kind, self.start, spec.model, seed=spec.train.seed)
        trained = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        total = sum(weight.numel() for weight in network.parameters())
        where = f"{dtype_name(network.dtype)} on {devices.count} × {devices.device.type}"
        message = f"Training {trained:,} of {total:,} weights in {where}."
        context.report.info("model_loaded", message, trained_weights=trained, sharded=devices.sharded)
        report_path(context, network)

    def parameter_groups(self) -> dict[str, ParameterGroup]:
        """Their names are part of a checkpoint's format."""
        return {"model": ParameterGroup(self.network, self.spec.train.learning_rate)}

    def learn(
        self, rows: Rows, compute: Callable[[list[int]], tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, dict[str, float]]:
        """One update on the mean loss of `rows`. Returns the statistics of `Context.backward`, and `grad_norm`."""
        statistics = self.context.backward(self.network, rows, compute, scale=self.optimizer.loss_scale / len(rows))
        return statistics, self.optimizer.update()

    def begin(self, step: int) -> None:
        """The weights are those after `step` steps, and more steps follow: start whatever those need."""

    def close(self) -> None:
        """End what `begin` started. This may be called on one rank alone."""

    def ended_early(self) -> bool:
        """Whether the last step found a reason of the objective's own to train no further."""
        return False

    def train_further(self) -> None:
        """The job had succeeded at this step, and the user wants more: what `ended_early` found must not end it."""

    def totals(self) -> dict[str, float]:
        """Figures of the whole run, for its result."""
        return {}

    def doubts(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """Warnings by their codes about the model that is to be published, whose evaluation gave `metrics`."""
        return {}

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        """Describe the model as it is now. `hurried` means that the process is about to be stopped."""
        return describe_model(self.network, self.start.source, self.spec.model, step)
