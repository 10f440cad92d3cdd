"""What samples a job's rollouts: the trainer's own devices, or vLLM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.sampling.requests import Seed
from prefloop.rendering.tokens import Tokens
from prefloop.spec.train import GenerationSpec
from prefloop.storage.model_source import ModelSource
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.policy.replies import Chunks, is_exact, sample_locally
from prefloop_worker.training.rollouts.vllm.engine import VllmEngine


class Engine(Protocol):
    @property
    def exact(self) -> bool:
        """Whether its log-probs, entropy and values are those of the training forward."""

    def update(self, weights: Policy, version: int) -> None:
        """Sample from `weights` as they are now, after `version` steps. All ranks call this, and raise alike."""

    def sample(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> Chunks:
        """A reply for each prompt, which is repeated for several. A rank works alone here, on its own share."""

    def close(self) -> None: ...


@dataclass
class LocalEngine:
    context: Context
    policy: Policy
    generation: GenerationSpec
    value_head: Callable[[Tensor], Tensor] | None = None

    @property
    def exact(self) -> bool:
        return is_exact(self.policy)

    def update(self, weights: Policy, version: int) -> None:
        self.policy = weights

    def sample(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> Chunks:
        return sample_locally(self.context, self.policy, self.generation, prompts, seeds, self.value_head)

    def close(self) -> None:
        """It holds nothing between two rollouts."""


def choose_engine(
    context: Context,
    start: ModelSource,
    policy: Policy,
    generation: GenerationSpec,
    value_head: Callable[[Tensor], Tensor] | None = None,
) -> Engine:
    if generation.engine == "vllm":
        return VllmEngine(context, start, policy, generation)
    return LocalEngine(context, policy, generation, value_head)
