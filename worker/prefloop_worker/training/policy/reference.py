"""The frozen starting policy, and the log-probabilities of replies under any policy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.tokens import Tokens
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import StartingModel, load_network


@dataclass(frozen=True)
class Reference:
    network: Policy
    adapter_off: bool = False
    """Whether `network` is the tuned policy itself, which is the starting one once its adapter is switched off."""

    @contextmanager
    def active(self) -> Iterator[Policy]:
        with self.network.adapter_off() if self.adapter_off else nullcontext():
            yield self.network

    def log_probs(self, context: Context, texts: Sequence[Tokens], temperature: float = 1.0) -> list[Tensor]:
        with self.active() as network:
            return reply_log_probs(context, network, texts, temperature)


def load_reference(context: Context, start: StartingModel, policy: Policy, *, seed: int) -> Reference:
    """Under LoRA this takes no memory. A full copy needs the policy's `seed`, to get the same rows for added tokens."""
    if context.task.spec.model.lora:
        return Reference(policy, adapter_off=True)
    spec = context.task.spec.model.model_copy(update={"gradient_checkpointing": False})
    return Reference(load_network(context, Policy, start, spec, seed=seed, frozen=True))


def reply_log_probs(
    context: Context, policy: Policy, texts: Sequence[Tokens], temperature: float = 1.0
) -> list[Tensor]:
    """For each text, the log-probability of each reply token, on the CPU."""

    def compute(batch: list[int]) -> Sequence[Tensor]:
        tokens = policy.reply_tokens([texts[index] for index in batch], temperature=temperature)
        return tokens.log_probs.split(tokens.lengths)

    return context.map(policy, [[text] for text in texts], compute)
