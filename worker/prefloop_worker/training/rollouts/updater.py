"""The second half of a step: several epochs of clipped updates on one rollout."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.network import Network, reply_positions
from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds.ppo import PpoOptions
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.optimizer import Optimizer
from prefloop_worker.training.kinds.ppo.algorithm import approximate_kl, policy_loss, value_loss
from prefloop_worker.training.kinds.ppo.critic import Critic, SeparateCritic, ValueHead
from prefloop_worker.training.policy.replies import Stream

Terms = dict[str, Tensor]
"""Per-token values, [tokens], by the name under which their mean is logged."""

_ROUNDING_KL = 0.01
_POLICY_TERMS = ("policy_loss", "clip_fraction", "update_kl", "entropy_bonus")
_VALUE_TERMS = ("value_loss", "value_clip_fraction")


@dataclass(frozen=True)
class Experience:
    """What the updates hold fixed. The tensors are [episodes, tokens], until `flat` takes their padding away."""

    texts: Sequence[Tokens]
    mask: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor

    def flat(self, episodes: list[int], device: torch.device) -> "Experience":
        """These episodes' tokens, one reply after another, as a network returns them."""
        mask = self.mask[episodes]
        columns = (self.log_probs, self.values, self.advantages, self.returns)
        flat = torch.stack([column[episodes][mask] for column in columns]).to(device)
        return Experience([self.texts[episode] for episode in episodes], mask, *flat)


@dataclass(frozen=True)
class Updater:
    context: Context
    policy: Policy
    critic: Critic
    optimizer: Optimizer
    options: PpoOptions
    temperature: float

    def learn(self, experience: Experience, seed: tuple[int, Stream, int], *, critic_only: bool) -> dict[str, float]:
        """Returns each metric's mean over the minibatches."""
        history: list[dict[str, float]] = []
        updates = 0
        for episodes in self._minibatches(len(experience.texts), seed):
            metrics = self._gradients(experience, episodes, critic_only)
            history.append(metrics)
            if not updates:
                self._check_on_policy(metrics.get("update_kl", 0.0))
            elif metrics.get("update_kl", 0.0) > (self.options.update_kl_limit or math.inf):
                self.optimizer.discard_gradients()
                break
            norms = self.optimizer.update()
            metrics |= {"grad_norm": norms["policy"], "critic_grad_norm": norms["critic"]}
            updates += 1
        means = {name: fmean(each[name] for each in history if name in each) for name in history[0]}
        return means | {"updates": float(updates)}

    def _check_on_policy(self, kl: float) -> None:
        """No weight has moved before the first minibatch, so any KL beyond rounding is the model's own doing."""
        if kl > _ROUNDING_KL:
            self.context.report.warn_once(
                "sampler_mismatch",
                f"Before any update the policy is {kl:.3g} nats a token from the one that sampled, so this model "
                "computes differently from one batch to the next. Try another `model.dtype` or `model.attention`.",
            )

    def _minibatches(self, episodes: int, seed: tuple[int, Stream, int]) -> Iterator[list[int]]:
        generator = np.random.default_rng(seed)
        for _ in range(self.options.epochs):
            for part in np.array_split(generator.permutation(episodes), -(-episodes // self.options.minibatch_size)):
                yield part.tolist()

    def _gradients(self, experience: Experience, episodes: list[int], critic_only: bool) -> dict[str, float]:
        """Accumulate the gradient of the loss's mean over the minibatch's tokens."""
        critic, means = self.critic, {}
        if isinstance(critic, ValueHead) and not critic_only:
            means = self._backward(self.policy, experience, episodes, self._policy_terms, _POLICY_TERMS + _VALUE_TERMS)
        else:
            if not critic_only:
                means = self._backward(self.policy, experience, episodes, self._policy_terms, _POLICY_TERMS)
            network = critic.network if isinstance(critic, SeparateCritic) else self.policy
            means |= self._backward(network, experience, episodes, self._critic_terms, _VALUE_TERMS)
            self.context.devices.release(network)  # a policy that only fed the value head has had no backward pass
        loss = float(self._loss({name: torch.tensor(mean) for name, mean in means.items()}))
        return {"loss": loss} | {name: mean for name, mean in means.items() if name != "entropy_bonus"}

    def _loss(self, terms: Terms) -> Tensor:
        """L = policy loss + c₁ value loss - c₂ entropy, over whichever of them `terms` holds."""
        weights = {"policy_loss": 1, "value_loss": self.options.value_coef, "entropy_bonus": -self.options.entropy_coef}
        return torch.stack([weights[name] * term.sum() for name, term in terms.items() if name in weights]).sum()

    def _policy_terms(self, old: Experience) -> Terms:
        options = self.options
        new = self.policy.reply_tokens(old.texts, temperature=self.temperature, entropy=options.entropy_coef > 0)
        surrogate = policy_loss(new.log_probs, old.log_probs, old.advantages, options.clip_range)
        terms = {
            "policy_loss": surrogate.losses,
            "clip_fraction": surrogate.clipped.float(),
            "update_kl": approximate_kl(new.log_probs.detach(), old.log_probs),
            "entropy_bonus": torch.zeros_like(new.log_probs) if new.entropy is None else new.entropy,
        }
        return terms | self._value_terms(self.critic(new.hidden), old) if isinstance(self.critic, ValueHead) else terms

    def _critic_terms(self, old: Experience) -> Terms:
        """The value loss alone, with no gradient into the policy."""
        if isinstance(self.critic, SeparateCritic):
            return self._value_terms(self.critic(old.texts), old)
        reads = [reply_positions(text) for text in old.texts]
        with torch.no_grad():
            hidden = self.policy(lambda: self.policy.hidden_states(old.texts, reads))
        return self._value_terms(self.critic(hidden), old)

    def _value_terms(self, values: Tensor, old: Experience) -> Terms:
        error = value_loss(values, old.values, old.returns, self.options.value_clip_range)
        return {"value_loss": error.losses, "value_clip_fraction": error.clipped.float()}

    def _backward(
        self,
        network: Network,
        experience: Experience,
        episodes: list[int],
        terms_of: Callable[[Experience], Terms],
        names: Sequence[str],
    ) -> dict[str, float]:
        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            old = experience.flat([episodes[index] for index in batch], network.device)
            terms = terms_of(old)
            table = torch.column_stack([terms[name] for name in names]).detach()
            by_episode = table.split([text.reply_length for text in old.texts])
            return self._loss(terms), torch.stack([part.sum(0) for part in by_episode])

        tokens = int(experience.mask[episodes].sum())
        rows = [[experience.texts[episode]] for episode in episodes]
        sums = self.context.backward(network, rows, compute, scale=self.optimizer.loss_scale / tokens)
        return dict(zip(names, (sums.sum(0) / tokens).tolist(), strict=True))
