"""The two kinds of critic: a value head on the policy, and a model of its own."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from prefloop.checks.models import check_critic
from prefloop.errors import InvalidInput, ModelError, NotFound
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.precision import Float32Linear
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.storage.manifest import BaseRef
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_base, resolve_model
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import StartingModel, load_network
from prefloop_worker.training.core.pins import require_same_model


class ValueHead(nn.Module):
    """Reads the states from which the policy predicts its tokens. It starts at 0, so it adds no noise at first."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        outputs = policy.model.get_output_embeddings()
        # With added tokens, peft's wrapper computes its `weight`, which it cannot do from shards.
        width = getattr(outputs, "original_module", outputs).weight.shape[1]
        self.linear = Float32Linear(width, 1, device=policy.device, dtype=torch.float32)
        for weight in self.linear.parameters():
            nn.init.zeros_(weight)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.linear(hidden)[:, 0]


class SeparateCritic(nn.Module):
    """A reward model, read before each reply token instead of at the end."""

    def __init__(self, context: Context, source: ModelSource, renderer: Renderer, job: PpoJob) -> None:
        super().__init__()
        self._context = context
        changes = {
            "lora": job.model.lora and job.model.lora.model_copy(update={"targets": "all-linear"}),
            "quantization": None if source.is_adapter else job.model.quantization,  # an adapter must be merged first
        }
        spec = job.model.model_copy(update=changes)
        try:
            self.network = load_network(
                context, RewardModel, StartingModel(source, renderer), spec, seed=job.train.seed
            )
        except ModelError as error:
            raise ModelError(f"ppo.critic: {error.message}", param="ppo.critic") from error

    def forward(self, texts: Sequence[Tokens]) -> Tensor:
        return self.network.values([self._within_vocabulary(text) for text in texts])

    def values(self, texts: Sequence[Tokens]) -> list[Tensor]:
        """For each text, on the CPU and without gradients."""

        def compute(batch: list[int]) -> Sequence[Tensor]:
            return self([texts[i] for i in batch]).split([texts[i].reply_length for i in batch])

        return self._context.map(self.network, [[text] for text in texts], compute)

    def _within_vocabulary(self, text: Tokens) -> Tokens:
        """An output layer may have spare rows beyond the tokenizer's, and the critic need not have as many."""
        size, pad = self.network.model.config.get_text_config().vocab_size, self.network.renderer.pad_id
        return text if max(text.ids) < size else replace(text, ids=tuple(i if i < size else pad for i in text.ids))


Critic = ValueHead | SeparateCritic


def find_critic(context: Context, job: PpoJob, renderer: Renderer, pinned: BaseRef | None) -> ModelSource | None:
    """The model that `ppo.critic` names, checked without reading its weights. A resumed job has `pinned` it."""
    if job.ppo.critic is None:
        return None
    try:
        with context.devices.main_first():
            if pinned is None:
                source = resolve_model(job.ppo.critic, context.settings, trust_remote_code=job.model.trust_remote_code)
            else:
                source = resolve_base(pinned, context.settings)
            check_critic(source.name, load_renderer(source, context.settings), renderer)
    except (InvalidInput, NotFound) as error:
        raise ModelError(f"ppo.critic: {error.message}", param="ppo.critic", code=error.code) from error
    require_same_model(context, "ppo.critic", source)
    return source
