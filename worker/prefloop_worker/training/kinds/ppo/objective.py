"""Tuning a policy with PPO. `step` is the algorithm from top to bottom."""

import math
import sys
from functools import partial
from itertools import compress
from typing import Any

from pydantic import BaseModel

from prefloop.errors import SpecError
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.storage.manifest import BaseRef
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.core.optimizer import ParameterGroup
from prefloop_worker.training.kinds.ppo import algorithm
from prefloop_worker.training.kinds.ppo.critic import SeparateCritic, ValueHead, find_critic
from prefloop_worker.training.kinds.ppo.losses import Experience, Losses
from prefloop_worker.training.policy.replies import Stream
from prefloop_worker.training.rollouts.objective import RolloutObjective
from prefloop_worker.training.rollouts.updater import Updater

_LOGGED_EPISODES = 4


class _State(BaseModel):
    kl_coef: float
    score_moments: algorithm.Moments = algorithm.Moments()
    reached_kl_limit: bool = False


class PpoObjective(RolloutObjective[PpoJob]):
    def __init__(self, context: Context, spec: PpoJob) -> None:
        super().__init__(context, spec)
        self._state = _State(kl_coef=spec.ppo.kl_coef)
        self._pinned_critic: BaseRef | None = None

    def state(self) -> dict[str, Any]:
        critic = {"critic": self._critic_source.ref.model_dump()} if self._critic_source else {}
        return super().state() | {"ppo": self._state.model_dump()} | critic

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._state = _State(**state["ppo"])
        self._pinned_critic = BaseRef(**state["critic"]) if "critic" in state else None

    def read_data(self) -> None:
        super().read_data()
        self._critic_source = find_critic(self.context, self.spec, self.start.renderer, self._pinned_critic)
        if self.spec.ppo.critic_warmup_steps >= self.total_steps:
            raise SpecError(
                f"ppo.critic_warmup_steps: The run ends at step {self.total_steps:,}, so the policy would never learn. "
                "Lower this, or raise `train.epochs`.",
                param="ppo.critic_warmup_steps",
            )

    def load_networks(self) -> None:
        super().load_networks()
        context, source, renderer = self.context, self._critic_source, self.start.renderer
        self.critic = SeparateCritic(context, source, renderer, self.spec) if source else ValueHead(self.network)
        values: dict[str, Any] = {"value_model": self.critic.values} if source else {"value_head": self.critic}
        self.make_collector(self.reference, **values)

    def parameter_groups(self) -> dict[str, ParameterGroup]:
        rate = self.spec.train.learning_rate
        critic = ParameterGroup(self.critic, self.spec.ppo.critic_learning_rate or rate)
        return {"policy": ParameterGroup(self.network, rate), "critic": critic}

    def step(self, step: int) -> dict[str, float]:
        options, state = self.spec.ppo, self._state

        # 1. Sample replies, and measure their scores, log-probs and values. One without a score is left out.
        rollout = self.collect(step)
        kept = rollout.scores.scored
        mask, values = rollout.mask[kept], rollout.values[kept]

        # 2. Turn scores into per-token rewards, and those into advantages and returns.
        moments = state.score_moments.including(rollout.scores.total[kept])
        scores = algorithm.shape_scores(rollout.scores.total, rollout.finished, moments, options)
        shown = range(min(_LOGGED_EPISODES, self.spec.evaluation.samples, len(scores)))
        self.show(step, rollout, shown, {"score": scores, "kl": rollout.log_ratios.sum(1)})
        metrics = rollout.metrics() | {"score": scores.nanmean().item(), "kl_coef": state.kl_coef}
        if not kept.any():
            return metrics | {"updates": 0.0}
        rewards = algorithm.token_rewards(scores[kept], rollout.log_ratios[kept], mask, state.kl_coef)
        advantages = algorithm.generalized_advantages(rewards, values, mask, options.gamma, options.gae_lambda)
        returns = advantages + values
        if options.whiten_advantages:
            advantages = algorithm.whiten(advantages, mask)

        self._watch_spread(step, moments)
        metrics["explained_variance"] = algorithm.explained_variance(values[mask], returns[mask])
        if rollout.kl > (options.kl_limit or math.inf):
            self._end_at_kl_limit(step, rollout.kl)
            return metrics

        # 3. Learn from them. A stop waits for this, so that a checkpoint never holds half a step.
        texts, corrections = list(compress(rollout.sampled.texts, kept.tolist())), rollout.corrections[kept]
        experience = Experience(texts, mask, rollout.log_probs[kept], values, advantages, returns, corrections)
        warming_up = step <= options.critic_warmup_steps
        updater = Updater(self.context, self.optimizer, options.epochs, options.minibatch_size, options.update_kl_limit)
        losses = Losses(updater, self.network, self.critic, options, self.spec.generation.temperature)
        with self.context.uninterrupted():
            gradients = partial(losses.gradients, experience, critic_only=warming_up)
            metrics |= updater.learn(len(texts), (self.spec.train.seed, Stream.MINIBATCHES, step), gradients)

        # 4. Steer the KL towards its target. It says nothing of the coefficient while the policy is held still.
        state.score_moments = moments
        if not warming_up:
            state.kl_coef = algorithm.adapted_kl_coef(state.kl_coef, rollout.kl, len(kept), options)
        return metrics

    def evaluate(self, step: int) -> Evaluation:
        untrained = step <= self.spec.ppo.critic_warmup_steps
        metrics = self.evaluate_replies(step, untrained=untrained)
        if untrained and step:
            # Below every real score, and rising: the critic's warm-up is never published and costs no patience.
            return Evaluation(metrics, score=-sys.float_info.max / step)
        return Evaluation(metrics, score=metrics["judge" if self.spec.judge else "reward"])

    def ended_early(self) -> bool:
        return self._state.reached_kl_limit

    def train_further(self) -> None:
        self._state.reached_kl_limit = False

    def _end_at_kl_limit(self, step: int, kl: float) -> None:
        self._state.reached_kl_limit = True
        message = f"Stopped early at step {step}: the KL is {kl:.3g} nats, above `ppo.kl_limit`."
        self.context.report.warn("kl_limit", f"{message} To train for longer, raise `ppo.kl_coef`.", kl=kl)

    def _watch_spread(self, step: int, moments: algorithm.Moments) -> None:
        """Over all episodes so far: a policy that has learnt to get the top score every time is no fault."""
        if moments.is_constant:
            self.context.report.warn_once(
                "constant_reward",
                f"Every reply so far has had the same reward, {moments.mean:.4g}, which teaches the policy nothing. "
                "Read the rollouts and check `rewards`. If no reply is good enough, use a graded reward, a stronger "
                "starting model or a higher `generation.temperature`.",
                reward=moments.mean,
            )
        elif self._state.score_moments.is_constant:
            self.context.report.info("reward_varies", f"At step {step}, replies began to differ in reward.", step=step)
