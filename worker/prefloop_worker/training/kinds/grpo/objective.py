"""Tuning a policy with GRPO. `step` is the algorithm from top to bottom."""

from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from prefloop.modeling.precision import upload
from prefloop.spec.kinds.grpo import GrpoJob
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.kinds.grpo import algorithm
from prefloop_worker.training.policy.evaluation import Groups
from prefloop_worker.training.policy.replies import Stream
from prefloop_worker.training.rollouts.clipping import approximate_kl, policy_loss
from prefloop_worker.training.rollouts.collector import GAP_METRICS, Rollout, capped_ratios, gap_terms
from prefloop_worker.training.rollouts.objective import RolloutObjective
from prefloop_worker.training.rollouts.updater import Terms, Updater

_FLAT_STEPS_BEFORE_WARNING = 5


class GrpoObjective(RolloutObjective[GrpoJob]):
    def __init__(self, context: Context, spec: GrpoJob) -> None:
        super().__init__(context, spec, Groups(spec.grpo.evaluated_replies, spec.grpo.pass_score))
        self._flat_steps = 0
        """How many steps in a row have had only flat groups."""
        self._warned_of_flat = False

    def state(self) -> dict[str, Any]:
        return super().state() | {"grpo": {"flat_steps": self._flat_steps, "warned": self._warned_of_flat}}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._flat_steps, self._warned_of_flat = state["grpo"]["flat_steps"], state["grpo"]["warned"]

    def load_networks(self) -> None:
        super().load_networks()
        self.make_collector(self.reference if self.spec.grpo.kl_coef else None)

    @cached_property
    def _measures_in_update(self) -> bool:
        """Whether the only update's forward pass gives the trainer's log-probs, which spares a pass over all replies.

        An exact engine's need no second pass, and the KL's curve needs them for every reply.
        """
        options = self.spec.grpo
        once = options.epochs == 1 and self.spec.groups_per_update >= self.spec.train.batch_size
        return once and not options.kl_coef and not self.collector.engine.exact

    def step(self, step: int) -> dict[str, float]:
        options, size = self.spec.grpo, self.spec.grpo.group_size

        # 1. Sample a group of replies to each prompt, and score them.
        rollout = self.collect(step, size, as_drawn=self._measures_in_update)
        scores = rollout.scores.total.view(-1, size)

        # 2. A reply's advantage is how far it beats the others of its group.
        flat, advantages = algorithm.flat_groups(scores), algorithm.group_advantages(scores, options.scale).flatten()
        counts = rollout.scores.scored & (rollout.finished | (not options.drop_unfinished))
        compared = rollout.scores.scored.view(-1, size).sum(1) > 1
        metrics = rollout.metrics() | {
            "flat_group_share": flat[compared].double().mean().item(),
            "unfinished_share": 1 - rollout.finished.double().mean().item(),
        }
        shown = int(flat.int().argmin()) * size
        self.show(step, rollout, range(shown, shown + size), {"advantage": advantages.where(counts, torch.nan)})

        # 3. Learn, from whole groups so that each prompt is computed once. A stop waits for this.
        updater = Updater(self.context, self.optimizer, options.epochs, self.spec.groups_per_update, None)
        with self.context.uninterrupted():
            gradients = partial(self._gradients, updater, rollout, advantages.float(), counts)
            metrics |= updater.learn(len(scores), (self.spec.train.seed, Stream.MINIBATCHES, step), gradients)
        if compared.any():  # or else scores are missing, which has a warning of its own
            self._watch_flat(step, all_flat=bool(flat.all()))
        self._watch_dropped(step, rollout)
        self.collector.watch_gap(metrics)
        return metrics

    def _gradients(
        self, updater: Updater, rollout: Rollout, advantages: Tensor, counts: Tensor, groups: list[int]
    ) -> dict[str, float] | None:
        """Of the loss's mean over the tokens of all replies that count. None where that is 0 whatever the weights."""
        options, policy = self.spec.grpo, self.network
        members = (torch.tensor(groups)[:, None] * options.group_size + torch.arange(options.group_size)).flatten()
        counted = members[counts[members]]
        episodes = counted if options.kl_coef else counted[advantages[counted] != 0]
        if not len(episodes):
            return None
        texts = [rollout.sampled.samples[episode].text for episode in episodes.tolist()]
        columns = [rollout.log_probs, advantages[:, None].expand_as(rollout.mask), rollout.corrections]
        columns += [] if rollout.reference_log_probs is None else [rollout.reference_log_probs]

        def terms_of(batch: list[int]) -> Terms:
            rows = episodes[batch]
            fixed = torch.stack([column[rows][rollout.mask[rows]] for column in columns])
            old, advantage, corrections, *reference = upload(fixed, policy.device)
            new = policy.reply_tokens([texts[i] for i in batch], temperature=self.spec.generation.temperature).log_probs
            gaps: Terms = {}
            if self._measures_in_update:
                drawn, old = old, new.detach()
                corrections, gaps = capped_ratios(old, drawn), gap_terms(old, drawn)
            surrogate = policy_loss(new, old, advantage, options.clip_range, options.clip_high)
            return {
                **gaps,
                "policy_loss": corrections * surrogate.losses,
                "clip_fraction": surrogate.clipped.float(),
                "high_clip_fraction": (surrogate.clipped & (advantage > 0)).float(),
                "update_kl": approximate_kl(new.detach(), old),
            } | ({"kl_penalty": algorithm.kl_penalty(new, old, *reference)} if reference else {})

        weights = {"policy_loss": 1.0, "clip_fraction": 0, "high_clip_fraction": 0, "update_kl": 0}
        weights |= {"kl_penalty": options.kl_coef} if options.kl_coef else {}
        weights |= dict.fromkeys(GAP_METRICS, 0) if self._measures_in_update else {}
        tokens = int(rollout.mask[counted].sum())
        means = updater.backward(policy, texts, terms_of, weights, tokens=tokens)
        for name in means.keys() & GAP_METRICS:  # a skipped reply's gap is unknown, and not 0
            means[name] *= tokens / sum(text.reply_length for text in texts)
        return {"loss": sum(weights[name] * mean for name, mean in means.items())} | means

    def _watch_flat(self, step: int, *, all_flat: bool) -> None:
        report, enough = self.context.report, min(_FLAT_STEPS_BEFORE_WARNING, self.total_steps)
        self._flat_steps = (self._flat_steps + 1) * all_flat
        if self._warned_of_flat and not all_flat:
            self._warned_of_flat = False
            report.info("reward_varies", f"At step {step}, a group's replies differed in reward again.", step=step)
        elif not self._warned_of_flat and self._flat_steps >= enough:
            self._warned_of_flat = True
            report.warn(
                "constant_reward",
                f"For {enough} steps, all replies to each prompt have had the same reward, which teaches the policy "
                "nothing. If they all pass, it needs harder prompts. If none does, check `rewards` with `prefloop "
                "rewards test`, and use a graded reward, a stronger starting model or a larger `grpo.group_size`.",
                step=step,
            )

    def _watch_dropped(self, step: int, rollout: Rollout) -> None:
        if self.spec.grpo.drop_unfinished and not rollout.finished.any():
            self.context.report.warn_once(
                "all_replies_dropped",
                f"No reply of step {step} ended within `generation.max_new_tokens`, so `grpo.drop_unfinished` left "
                "nothing to learn from. Raise the limit, or turn that off.",
            )

    def evaluate(self, step: int) -> Evaluation:
        metrics = self.evaluate_replies(step, untrained=not step)
        return Evaluation(metrics, score=metrics["judge" if self.spec.judge else "reward"])
