"""Tuning a policy with PPO. `step` is the algorithm from top to bottom."""

import math
import sys
from typing import Any

from pydantic import BaseModel
from torch import Tensor

from prefloop.errors import SpecError
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.trainable import check_is_policy
from prefloop.rendering.styles import prompt_text
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import find_starting_model, start_network
from prefloop_worker.training.core.objective import Evaluation, Objective
from prefloop_worker.training.core.optimizer import Optimizer, ParameterGroup
from prefloop_worker.training.kinds.ppo import algorithm
from prefloop_worker.training.kinds.ppo.critic import Critic, SeparateCritic, ValueHead, find_critic
from prefloop_worker.training.policy.evaluation import PolicyEvaluator
from prefloop_worker.training.policy.reference import load_reference
from prefloop_worker.training.policy.replies import Stream, prompt_source, sample_replies
from prefloop_worker.training.policy.scoring import Rewards
from prefloop_worker.training.rollouts.collector import Collector, PromptStream, Rollout
from prefloop_worker.training.rollouts.updater import Experience, Updater

_CALIBRATION_EPISODES = 64
_LOGGED_EPISODES = 4


class _State(BaseModel):
    kl_coef: float
    score_moments: algorithm.Moments = algorithm.Moments()
    reached_kl_limit: bool = False


class PpoObjective(Objective):
    def __init__(self, context: Context, spec: PpoJob) -> None:
        self.context = context
        self.spec = spec
        self._state = _State(kl_coef=spec.ppo.kl_coef)
        seed, generation = spec.train.seed, spec.generation

        # Whatever can be refused is checked before the policy's weights are read.
        base = find_starting_model(context)
        check_is_policy(base.source, base.renderer)
        rewards = [(field, reward) for field, reward in spec.reward_specs() if field != "judge"]
        self.rewards = Rewards(context, rewards, base.renderer, key="rewards", combine=spec.combine)
        critic_source = find_critic(context, spec, base.renderer)
        train, held_out = prompt_source(context, base.renderer, generation).training_splits(spec.data, seed)
        self.rewards.check_prompts([train, *held_out], generation.max_new_tokens)
        self.evaluator = PolicyEvaluator(
            context, held_out, base.renderer, generation, seed=seed, judge=spec.judge, rewards=self.rewards
        )
        self.prompts = PromptStream(train, seed)
        self.steps_per_epoch = math.ceil(len(train) / spec.train.batch_size)
        self.evaluates = bool(held_out)
        self._check_warmup()

        self.start = start_network(context, Policy, base, seed=seed)
        self.policy: Policy = self.start.network
        self.reference = load_reference(context, base, self.start, seed=seed)
        self.critic: Critic = (
            SeparateCritic(context, critic_source, base.renderer, spec) if critic_source else ValueHead(self.policy)
        )
        parts = {
            "policy": ParameterGroup(self.policy, spec.train.learning_rate),
            "critic": ParameterGroup(self.critic, spec.ppo.critic_learning_rate or spec.train.learning_rate),
        }
        self.optimizer = Optimizer(parts, spec.train, context.devices, self.policy.dtype)
        self.collector = Collector(context, self.policy, self.reference, self.critic, self.rewards, generation)
        self.updater = Updater(context, self.policy, self.critic, self.optimizer, spec.ppo, generation.temperature)
        if self.rewards.lacks_statistics:
            self._calibrate_rewards()

    def step(self, step: int) -> dict[str, float]:
        options, state = self.spec.ppo, self._state
        episodes, seed = self.spec.train.batch_size, self.spec.train.seed

        # 1. Sample replies, and measure their scores, log-probs and values.
        prompts = self.prompts.take((step - 1) * episodes, episodes)
        rollout = self.collector.collect(prompts, (seed, Stream.ROLLOUT, step))
        mask, values = rollout.mask, rollout.values

        # 2. Turn scores into per-token rewards, and those into advantages and returns.
        moments = state.score_moments.including(rollout.scores.total)
        scores = algorithm.shape_scores(rollout.scores.total, rollout.finished, moments, options)
        rewards = algorithm.token_rewards(scores, rollout.log_ratios, mask, state.kl_coef)
        advantages = algorithm.generalized_advantages(rewards, values, mask, options.gamma, options.gae_lambda)
        returns = advantages + values
        if options.whiten_advantages:
            advantages = algorithm.whiten(advantages, mask)

        self._log_episodes(step, rollout, scores)
        metrics = rollout.metrics() | {
            "score": scores.mean().item(),
            "kl_coef": state.kl_coef,
            "explained_variance": algorithm.explained_variance(values[mask], returns[mask]),
        }
        if rollout.kl > (options.kl_limit or math.inf):
            self._end_at_kl_limit(step, rollout.kl)
            return metrics

        # 3. Learn from them. A stop waits for this, so that a checkpoint never holds half a step.
        experience = Experience(rollout.sampled.texts, mask, rollout.log_probs, values, advantages, returns)
        warming_up = step <= options.critic_warmup_steps
        with self.context.uninterrupted():
            metrics |= self.updater.learn(experience, (seed, Stream.MINIBATCHES, step), critic_only=warming_up)

        # 4. Steer the KL towards its target. It says nothing of the coefficient while the policy is held still.
        state.score_moments = moments
        if not warming_up:
            state.kl_coef = algorithm.adapted_kl_coef(state.kl_coef, rollout.kl, episodes, options)
        return metrics

    def evaluate(self, step: int) -> Evaluation:
        untrained = step <= self.spec.ppo.critic_warmup_steps
        metrics = self.evaluator.evaluate(self.policy, self.reference, step, untrained=untrained)
        if untrained and step:
            # Below every real score, and rising: the critic's warm-up is never published and costs no patience.
            return Evaluation(metrics, score=-sys.float_info.max / step)
        return Evaluation(metrics, score=metrics["judge" if self.spec.judge else "reward"])

    def ended_early(self) -> bool:
        return self._state.reached_kl_limit

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        return self.start.manifest(step).model_copy(update={"system_prompt": self.spec.generation.system_prompt})

    def state(self) -> dict[str, Any]:
        state = {"ppo": self._state.model_dump(), self.rewards.key: self.rewards.state(), **self.evaluator.state()}
        return state | ({"critic": self.critic.ref.model_dump()} if isinstance(self.critic, SeparateCritic) else {})

    def restore(self, state: dict[str, Any]) -> None:
        self._state = _State(**state["ppo"])
        self.evaluator.restore(state)

    def _check_warmup(self) -> None:
        steps = self.spec.train.max_steps or self.spec.train.epochs * self.steps_per_epoch
        if self.spec.ppo.critic_warmup_steps >= steps:
            raise SpecError(
                f"ppo.critic_warmup_steps: The run ends at step {steps:,}, so the policy would never learn. "
                "Lower this, or raise `train.epochs`.",
                param="ppo.critic_warmup_steps",
            )

    def _calibrate_rewards(self) -> None:
        """On training prompts of their own, so that neither evaluation nor the batch size changes the statistics."""
        seed = (self.spec.train.seed, Stream.CALIBRATION, 0)
        prompts = self.prompts.take(0, _CALIBRATION_EPISODES)
        sampled = sample_replies(self.context, self.policy, prompts, self.spec.generation, seed=seed)
        self.rewards.score(sampled.replies, calibrate=True)

    def _end_at_kl_limit(self, step: int, kl: float) -> None:
        self._state.reached_kl_limit = True
        message = f"Stopped early at step {step}: the KL is {kl:.3g} nats, above `ppo.kl_limit`."
        self.context.report.warn("kl_limit", f"{message} To train for longer, raise `ppo.kl_coef`.", kl=kl)

    def _log_episodes(self, step: int, rollout: Rollout, scores: Tensor) -> None:
        shown = rollout.sampled.replies[: min(_LOGGED_EPISODES, self.spec.evaluation.samples)]
        if step % self.spec.train.log_every or not shown:
            return
        numbers = {"reward": rollout.scores.total, "score": scores, "kl": rollout.log_ratios.sum(1)}
        numbers |= {f"reward/{name}": part for name, part in rollout.scores.parts.items()}
        rows: list[list[str | float]] = [
            [prompt_text(reply.row.prompt), reply.text, *(column[index].item() for column in numbers.values())]
            for index, reply in enumerate(shown)
        ]
        self.context.report.table(f"rollouts-step-{step}", step, ["prompt", "reply", *numbers], rows)
