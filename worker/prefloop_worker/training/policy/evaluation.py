"""Evaluating a policy by sampling replies to held-out prompts, beside its starting policy's."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from prefloop.errors import Unavailable
from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.styles import prompt_text
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.evaluation import merge_sets
from prefloop_worker.training.core.reporter import finite
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.policy.passing import pass_rates, passes
from prefloop_worker.training.policy.reference import Reference, reply_log_probs
from prefloop_worker.training.policy.replies import (
    PromptBatch,
    Sampled,
    Stream,
    gather_replies,
    is_exact,
    sample_locally,
)
from prefloop_worker.training.policy.scores import Notes, Scores, as_list, as_tensor, missing_share
from prefloop_worker.training.policy.scoring import Rewards

_WIN_RATES = {"reward": "win_rate", "judge": "judge_win_rate"}
_STATE_KEYS = {"reward": "rewards", "judge": "judge"}
# Scoring one text in two batches can differ by rounding, which must not count as a win.
_TIE = 1e-4


@dataclass(frozen=True)
class Groups:
    """For a kind that reports pass@1 and pass@k."""

    size: int
    pass_score: float | None


class _Outcome(BaseModel):
    """One policy's replies to one set's prompts."""

    replies: list[str]
    """For the table: one to each of the first few prompts."""
    notes: Notes = {}
    """What the rewards said of those."""
    scores: dict[str, list[float | None]]
    """Of all replies, under `reward` and `judge`, where the job has them."""
    group_size: int = 1
    metrics: dict[str, float]

    def totals(self, role: str) -> Tensor:
        """Each prompt's mean."""
        return as_tensor(self.scores[role]).view(-1, self.group_size).nanmean(1)


class _Peak(BaseModel):
    """The evaluation that the judge has liked best."""

    step: int
    reward: float
    judge: list[float | None]


def _gains(after: Tensor, before: Tensor) -> Tensor:
    """For the prompts that have both scores."""
    gains = after - before
    return gains[~gains.isnan()]


def win_outcomes(gains: Tensor) -> Tensor:
    """1 for a win, 0.5 for a tie and 0 for a loss. NaN stays."""
    return ((gains > _TIE).double() + 0.5 * (gains.abs() <= _TIE)).masked_fill(gains.isnan(), math.nan)


def win_rate(after: Tensor, before: Tensor) -> float:
    """The share of prompts on which the score rose. A tie counts half."""
    return win_outcomes(_gains(after, before)).mean().item()


class PolicyEvaluator:
    """A prompt has one seed at every evaluation and for both policies, so replies differ only where the policies do."""

    def __init__(
        self,
        context: Context,
        generation: GenerationSpec,
        seed: int,
        judge: RewardSpec | None,
        rewards: Rewards | None,
        groups: Groups | None = None,
    ) -> None:
        self._context = context
        self._generation = generation
        self._seed = seed
        self._groups = groups
        self._options = context.task.spec.evaluation
        self._scorers = {"reward": rewards} if rewards else {}
        if judge is not None:
            self._scorers["judge"] = Rewards(context, [("judge", judge)])
        self._baselines: dict[str, _Outcome] = {}
        self._keeps_baselines = False
        self._peak: _Peak | None = None

    def facts(self) -> Facts:
        return {name: fact for scorer in self._scorers.values() for name, fact in scorer.facts().items()}

    def pinned(self) -> dict[str, str | None]:
        """The exact model behind each reward and the judge, by field."""
        return {reward.field: reward.pinned for scorer in self._scorers.values() for reward in scorer.members}

    def totals(self) -> dict[str, float]:
        """What the rewards and the judge have counted in the whole job."""
        return {
            f"{role}/{reward.name}/total_{name}": count
            for role, scorer in self._scorers.items()
            for reward in scorer.members
            for name, count in scorer.counts[reward.field].items()
        }

    def set_progress(self, step: int, total_steps: int) -> None:
        for scorer in self._scorers.values():
            scorer.set_progress(step, total_steps)

    def prepare(self, splits: Sequence[Split], renderer: Renderer) -> None:
        """Read the prompts in `splits` once, and check the judge."""
        splits = [split.sample(self._options.max_prompts, self._seed) for split in splits]
        size = self._groups.size if self._groups else 1
        self._prompts = {split.name: PromptBatch.of(split, split.indices.tolist()).repeated(size) for split in splits}
        if splits and (judge := self._scorers.get("judge")):
            judge.connect(renderer)
            judge.check_prompts(splits, self._generation.max_new_tokens)

    def evaluate(
        self, policy: Policy, reference: Reference | None, step: int, *, untrained: bool = False
    ) -> dict[str, float]:
        """The metrics of all sets. `untrained` says that `policy` still is the starting one, which saves sampling it.

        Without a `reference` there is no KL, and the first evaluation must be of the untrained policy.
        """
        outcomes, metrics, self._keeps_baselines = {}, {}, reference is None
        for name in self._prompts:
            before = self._baseline(name, reference or Reference(policy))
            after, kl = (before, 0.0) if untrained else self._outcome(name, policy, reference)
            outcomes[name] = after
            metrics[name] = ({"kl": kl} if reference else {}) | after.metrics | _changes(after, before)
            self._save_table(name, step, {"before": before, "after": after})
        self._watch_for_hacking(step, next(iter(outcomes.values())))
        return merge_sets(metrics)

    def evaluate_alone(self, policy: Policy) -> dict[str, float]:
        """For a policy that has no starting one to be compared with."""
        outcomes = {name: self._outcome(name, policy, None)[0] for name in self._prompts}
        for name, outcome in outcomes.items():
            self._save_table(name, 0, {"reply": outcome})
        return merge_sets({name: outcome.metrics for name, outcome in outcomes.items()})

    def start_metrics(self, reference: Reference) -> dict[str, float]:
        """The starting policy's figures, named as in a training job's result. They cost nothing after `evaluate`."""
        metrics = merge_sets({name: self._baseline(name, reference).metrics for name in self._prompts})
        return {f"start_{name}": value for name, value in metrics.items()}

    def state(self) -> dict[str, Any]:
        """Where there is a reference, the starting policy's replies are left out: the same seeds give them again."""
        state = {_STATE_KEYS[role]: scorer.state() for role, scorer in self._scorers.items()}
        if self._keeps_baselines:
            state["baselines"] = {name: outcome.model_dump() for name, outcome in self._baselines.items()}
        return state | ({"judge_peak": self._peak.model_dump()} if self._peak else {})

    def restore(self, state: dict[str, Any]) -> None:
        for role, scorer in self._scorers.items():
            scorer.restore(state.get(_STATE_KEYS[role], {}))
        self._baselines = {name: _Outcome(**outcome) for name, outcome in state.get("baselines", {}).items()}
        self._keeps_baselines = bool(self._baselines)
        self._peak = _Peak(**state["judge_peak"]) if "judge_peak" in state else None

    def _baseline(self, name: str, reference: Reference) -> _Outcome:
        if name not in self._baselines:
            with reference.active() as network:
                self._baselines[name] = self._outcome(name, network, None)[0]
        return self._baselines[name]

    def _outcome(self, name: str, policy: Policy, reference: Reference | None) -> tuple[_Outcome, float]:
        """Scored replies, and their KL from `reference`. The first to be scored are the starting policy's."""
        context, generation, prompts, groups = self._context, self._generation, self._prompts[name], self._groups
        size = prompts.group_size
        with ExitStack() as stack:
            scorings = {
                role: stack.enter_context(scorer.scoring(classify=role == "judge" or bool(groups), group_size=size))
                for role, scorer in self._scorers.items()
            }
            seeds = prompts.seeds((self._seed, Stream.EVALUATION, 0))
            chunks = sample_locally(context, policy, generation, prompts.tokens, seeds)
            sampled = gather_replies(context, policy.renderer, prompts, generation, chunks, list(scorings.values()))
            kl = 0.0 if reference is None else self._kl(policy, reference, sampled)
            scores = {role: scoring.result(calibrate=reference is None) for role, scoring in scorings.items()}
        self._require_scores(name, scores)
        metrics, shown = reply_metrics(sampled, scores), slice(0, self._options.samples * size, size)
        if groups:
            passed = passes(scores["reward"], self._scorers["reward"].members[0].spec, groups.pass_score)
            metrics |= {} if passed is None else pass_rates(passed.view(-1, size), self._seed)
        return _Outcome(
            replies=[reply.text for reply in sampled.replies[shown]],
            notes={f"{role}/{key}": all_[shown] for role in scores for key, all_ in scores[role].notes().items()},
            scores={role: as_list(each.total) for role, each in scores.items()},
            group_size=size,
            metrics=metrics,
        ), kl

    def _require_scores(self, name: str, by_role: dict[str, Scores]) -> None:
        """Without any, there is no telling which checkpoint is best."""
        for role, scores in by_role.items():
            if not scores.scored.any():
                raise Unavailable(
                    f"No reply to the {name} prompts has a score. {self._scorers[role].why_missing(scores)}",
                    param=_STATE_KEYS[role],
                    code="scores_missing",
                )

    def _kl(self, policy: Policy, reference: Reference, sampled: Sampled) -> float:
        """The mean over replies of log π(reply) - log π₀(reply), in nats."""
        context, temperature = self._context, self._generation.temperature
        own = [sample.log_probs for sample in sampled.samples]
        if not is_exact(policy):  # both by the same forward pass, so that their rounding is alike
            own = reply_log_probs(context, policy, sampled.texts, temperature)
        start = reference.log_probs(context, sampled.texts, temperature)
        return (torch.cat(own) - torch.cat(start)).sum().item() / len(own)

    def _save_table(self, name: str, step: int, outcomes: dict[str, _Outcome]) -> None:
        prompts = self._prompts[name]
        firsts = slice(None, None, prompts.group_size)
        columns: dict[str, list[Any]] = {"prompt": [prompt_text(row.prompt) for row in prompts.rows[firsts]]}
        columns |= {when: each.replies for when, each in outcomes.items()}
        for role, when in product(self._scorers, outcomes):
            columns[f"{role}_{when}" if len(outcomes) > 1 else role] = outcomes[when].scores[role][firsts]
        for when, each in outcomes.items():
            columns |= {f"{key}_{when}" if len(outcomes) > 1 else key: notes for key, notes in each.notes.items()}
        if rows := list(zip(*columns.values(), strict=False)):  # as many as there are replies
            self._context.report.table(f"replies-{name}-step-{step}", step, list(columns), rows)

    def _watch_for_hacking(self, step: int, outcome: _Outcome) -> None:
        if len(outcome.scores) < len(_WIN_RATES):
            return
        reward, judge, peak = outcome.metrics["reward"], outcome.totals("judge"), self._peak
        if peak is not None and (change := _gains(judge, as_tensor(peak.judge))).mean() < 0:
            noise = 2 * change.std(correction=0).item() / math.sqrt(len(change))
            if reward > peak.reward and change.mean() < -noise:
                self._context.report.warn(
                    "reward_hacking",
                    f"Since step {peak.step} the reward has risen by {reward - peak.reward:.3g} while the judge has "
                    f"fallen by {-change.mean():.3g}: the policy may be exploiting the reward. Read its replies, and "
                    f"raise `{self._context.task.spec.kind}.kl_coef` or improve the reward.",
                    step=step,
                    best_step=peak.step,
                )
        else:
            self._peak = _Peak(step=step, reward=reward, judge=as_list(judge))


def reply_metrics(sampled: Sampled, by_role: dict[str, Scores]) -> dict[str, float]:
    metrics = sampled.metrics()
    for role, scores in by_role.items():
        metrics[role] = scores.total.nanmean().item()
        if any(None in raw.scores for raw in scores.raw.values()):
            metrics[f"{role}_missing_share"] = missing_share(scores.total)
        if scores.positive is not None:
            scored = ~as_tensor(scores.first.scores).isnan()
            metrics[f"{role}_positive_share"] = scores.positive[scored].double().mean().item()
        if len(scores.parts) > 1:
            metrics |= {f"{role}/{name}": part.nanmean().item() for name, part in scores.parts.items()}
    return finite(metrics)


def _changes(after: _Outcome, before: _Outcome) -> dict[str, float]:
    changes = {"length_drift": after.metrics["reply_length"] - before.metrics["reply_length"]}
    for role in after.scores:
        changes[_WIN_RATES[role]] = win_rate(after.totals(role), before.totals(role))
        if role == "judge":
            changes["judge_compared"] = len(_gains(after.totals(role), before.totals(role)))
    return finite(changes)
