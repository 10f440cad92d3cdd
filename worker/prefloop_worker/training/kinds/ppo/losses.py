"""PPO's loss on a minibatch: L = policy loss + c₁ value loss - c₂ entropy, with either kind of critic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from prefloop.modeling.forward.network import Network, reply_positions
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.precision import upload
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds.ppo import PpoOptions
from prefloop_worker.training.kinds.ppo.algorithm import value_loss
from prefloop_worker.training.kinds.ppo.critic import Critic, SeparateCritic, ValueHead
from prefloop_worker.training.rollouts.clipping import approximate_kl, policy_loss
from prefloop_worker.training.rollouts.updater import Terms, Updater, Weights


@dataclass(frozen=True)
class Experience:
    """What the updates hold fixed. The tensors are [episodes, tokens], until `flat` takes their padding away."""

    texts: Sequence[Tokens]
    mask: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor
    corrections: Tensor

    def flat(self, episodes: list[int], device: torch.device) -> "Experience":
        """These episodes' tokens, one reply after another, as a network returns them."""
        mask = self.mask[episodes]
        columns = (self.log_probs, self.values, self.advantages, self.returns, self.corrections)
        flat = upload(torch.stack([column[episodes][mask] for column in columns]), device)
        return Experience([self.texts[episode] for episode in episodes], mask, *flat)


@dataclass(frozen=True)
class Losses:
    updater: Updater
    policy: Policy
    critic: Critic
    options: PpoOptions
    temperature: float

    def gradients(self, experience: Experience, episodes: list[int], *, critic_only: bool) -> dict[str, float]:
        def backward(network: Network, terms_of: Callable[[Experience], Terms], weights: Weights) -> dict[str, float]:
            def terms(batch: list[int]) -> Terms:
                return terms_of(experience.flat([episodes[index] for index in batch], network.device))

            return self.updater.backward(network, [experience.texts[each] for each in episodes], terms, weights)

        for_policy = {"policy_loss": 1, "clip_fraction": 0, "update_kl": 0, "entropy_bonus": -self.options.entropy_coef}
        for_critic = {"value_loss": self.options.value_coef, "value_clip_fraction": 0}
        if isinstance(self.critic, ValueHead) and not critic_only:
            means = backward(self.policy, self._policy_terms, for_policy | for_critic)
        else:
            means = {} if critic_only else backward(self.policy, self._policy_terms, for_policy)
            network = self.critic.network if isinstance(self.critic, SeparateCritic) else self.policy
            means |= backward(network, self._critic_terms, for_critic)
            self.updater.context.devices.release(network)  # a policy that only fed the value head had no backward pass
        loss = sum(weight * means.get(name, 0) for name, weight in (for_policy | for_critic).items() if weight)
        return {"loss": loss} | {name: mean for name, mean in means.items() if name != "entropy_bonus"}

    def _policy_terms(self, old: Experience) -> Terms:
        options = self.options
        new = self.policy.reply_tokens(old.texts, temperature=self.temperature, entropy=options.entropy_coef > 0)
        surrogate = policy_loss(new.log_probs, old.log_probs, old.advantages, options.clip_range)
        terms = {
            "policy_loss": old.corrections * surrogate.losses,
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
