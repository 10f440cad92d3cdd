"""Several rewards as one score: pinned, normalised, weighted and combined."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from prefloop.checks.rewards import no_answer
from prefloop.errors import PrefloopError, TrainingError, Unavailable
from prefloop.rendering.renderer import Renderer
from prefloop.rewards.base import Call, RawScores, Reply, Result, Reward
from prefloop.rewards.rules import written_answers
from prefloop.rewards.sources import build_reward
from prefloop.spec.rewards import Combine, RewardSpec
from prefloop.spec.rows import Row
from prefloop.spec.scoring import ScoreStatistics
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.policy.scores import (
    Answer,
    Scores,
    as_tensor,
    busy_seconds,
    combined,
    in_order,
    missing_share,
)

_POLL_SECONDS = 0.25
_MOST_MISSING = 0.2
_REPLIES_BEFORE_IDLE = 256


class Rewards:
    """All ranks call every method."""

    def __init__(
        self,
        context: Context,
        specs: Iterable[tuple[str, RewardSpec]],
        combine: Combine = "sum",
        *,
        by_prompt: bool = False,
    ) -> None:
        """`by_prompt` lets a reward apply to only some prompts, for a kind that compares replies to one prompt."""
        self.context = context
        self._combine = combine
        self._by_prompt = by_prompt
        self.members = [build_reward(field, spec, context.settings) for field, spec in specs]
        for reward in self.members:
            context.cleanup.callback(reward.close)
        self.counts: dict[str, dict[str, float]] = {reward.field: {} for reward in self.members}
        """What each has counted in the whole job, such as a judge's tokens."""
        self._idle = {reward.name: 0 for reward in self.members}
        """For each that has yet to give a score, the replies that it has had."""

    def connect(self, renderer: Renderer) -> None:
        """Check each reward, and pin those that `restore` has not. The main rank decides, and the others follow it."""
        context, is_main, chat = self.context, self.context.devices.is_main, renderer.text_format.mode == "chat"
        wait_for(context, [Call(each, partial(each.connect, chat=chat)) for each in self.members if is_main])
        self.restore(context.devices.gather(self.state())[0])
        others = [each for each in self.members if not is_main and not each.whole_batch]
        wait_for(context, [Call(each, partial(each.connect, chat=chat)) for each in others])
        for reward in self.members:
            if reward.pinned is not None:
                message = f"{reward.field}: scores come from {reward.pinned}."
                context.report.info("reward_pinned", message, field=reward.field, model=reward.pinned)

    def state(self) -> dict[str, Any]:
        return {
            reward.field: {
                "pinned": reward.pinned,
                "statistics": reward.statistics and reward.statistics.model_dump(),
                "counts": dict(self.counts[reward.field]),
            }
            for reward in self.members
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for reward in self.members:
            if saved := state.get(reward.field):
                reward.pinned = saved["pinned"]
                reward.statistics = saved["statistics"] and ScoreStatistics(**saved["statistics"])
                self.counts[reward.field] = dict(saved.get("counts", {}))

    def set_progress(self, step: int, total_steps: int) -> None:
        """For a reward that changes as training goes on. `step` steps are done."""
        for reward in self.members:
            reward.step, reward.total_steps = step, total_steps

    def facts(self) -> Facts:
        """What `check_prompts` needs to know of each row."""
        wanted = [reward.spec.column for reward in self.members if reward.spec.column is not None]
        return {f"answers:{column}": partial(_count_answers, column) for column in wanted}

    def check_prompts(self, splits: Sequence[Split], max_new_tokens: int) -> None:
        """Note the columns, refuse prompts that a rule cannot score, and say if a model's window looks too short."""
        longest = max((int(split.rows.lengths[split.indices].max()) for split in splits), default=0)
        for reward in self.members:
            reward.columns.update(*(split.rows.extra_columns for split in splits))
            if reward.spec.column is not None:
                for split in splits:
                    _check_column(reward.field, reward.spec.column, split)
            needed = max_new_tokens + (0 if reward.spec.input == "response" else longest)
            if reward.max_length is not None and needed > reward.max_length:
                self.context.report.warn(
                    "reward_window",
                    f"{reward.field}: {reward.pinned} reads at most {reward.max_length:,} tokens, and it may be sent "
                    f"{needed:,} of the policy's. Prompts will lose their start, and a reply that is still too long "
                    "will be cut. Lower `generation.max_new_tokens`, or use a model with a longer window.",
                    field=reward.field,
                )

    @property
    def lacks_statistics(self) -> bool:
        """Whether a reward is to be normalised, and has nothing to be normalised with yet."""
        return any(reward.spec.normalize and reward.statistics is None for reward in self.members)

    def score(self, replies: Sequence[Reply], *, classify: bool = False, calibrate: bool = False) -> Scores:
        """Score replies that all ranks hold. `calibrate` takes any missing statistics from them."""
        devices = self.context.devices
        with self.scoring(classify=classify) as scoring:
            scoring.submit(dict(list(enumerate(replies))[devices.rank :: devices.count]))
            scoring.submit_batch(replies)
            return scoring.result(calibrate=calibrate)

    @contextmanager
    def scoring(self, *, classify: bool = False, group_size: int = 1) -> Iterator["Scoring"]:
        """Score in the background while the caller goes on."""
        scoring = Scoring(self, classify, group_size)
        try:
            yield scoring
        finally:
            for call, _ in scoring.calls:
                call.abandon()

    def normalized(self, raw: Mapping[str, Tensor], *, calibrate: bool) -> dict[str, Tensor]:
        """Each reward's scores by name, standardised where its spec asks for that."""
        parts = dict(raw)
        for reward in self.members:
            if not reward.spec.normalize:
                continue
            if reward.statistics is None and calibrate:
                reward.statistics = self._measure(reward, raw[reward.name][~raw[reward.name].isnan()])
            assert reward.statistics is not None, "Score the starting policy's replies with `calibrate` first."
            parts[reward.name] = (raw[reward.name] - reward.statistics.mean) / reward.statistics.std
        return parts

    @property
    def _counted(self) -> list[Reward]:
        """A reward of weight 0 is only watched. In a minimum it would cap every score at 0."""
        return [reward for reward in self.members if reward.spec.weight] or self.members

    def total(self, parts: Mapping[str, Tensor], group_size: int) -> Tensor:
        weighted = torch.stack([reward.spec.weight * parts[reward.name] for reward in self._counted])
        return combined(weighted, self._combine, group_size if self._by_prompt else None)

    def watch_missing(self, scores: Scores) -> None:
        """A function may skip the rows of other tasks. For any other reward, a missing score is a failure."""
        warn = partial(self.context.report.warn_once, "scores_missing")
        if (share := missing_share(scores.total)) > _MOST_MISSING:
            warn(f"{share:.0%} of a batch's replies had no score, and are left out. {self.why_missing(scores)}")
        for reward in self.members:
            share = missing_share(scores.parts[reward.name])
            if share < 1:
                self._idle.pop(reward.name, None)
            elif reward.name in self._idle:
                self._idle[reward.name] += len(scores.total)
            is_function = reward.spec.source in ("python", "trl")
            if self._idle.get(reward.name, 0) >= _REPLIES_BEFORE_IDLE or (share > _MOST_MISSING and not is_function):
                warn(f"A reward is giving few scores, or none. {self.why_missing(scores, reward)}")

    def why_missing(self, scores: Scores, reward: Reward | None = None) -> str:
        """Left out, `reward` is the one with the most gaps."""
        reward = reward or max(self._counted, key=lambda reward: missing_share(scores.parts[reward.name]))
        raw = scores.raw[reward.name]
        reason = raw.notes["reason"][raw.scores.index(None)] if "reason" in raw.notes else None
        said = f" For one of them it gave {str(reason)[:200]!r}." if reason else ""
        share = missing_share(scores.parts[reward.name])
        return f"{reward.field} gave none for {share:.0%}.{said} Try it with `prefloop rewards test`."

    def _measure(self, reward: Reward, scores: Tensor) -> ScoreStatistics:
        if not len(scores):
            raise TrainingError(
                f"{reward.field}: It scored none of the starting policy's replies, so there is nothing to normalise "
                "it with. Try it with `prefloop rewards test`, or remove `normalize`.",
                param=reward.field,
                code="scores_missing",
            )
        # A rule that the starting policy never meets has no spread to divide by.
        spread = scores.std(correction=0).item()
        statistics = ScoreStatistics(mean=scores.mean().item(), std=spread if spread > 1e-6 else 1.0)
        self.context.report.info(
            "reward_normalized",
            f"{reward.field}: normalising with mean {statistics.mean:.4g} and deviation {statistics.std:.4g}, from "
            f"{len(scores)} replies of the starting policy.",
            field=reward.field,
            **statistics.model_dump(),
        )
        return statistics


class Scoring:
    """A batch of replies on its way to the rewards, which work side by side. `result` gives every rank all scores."""

    def __init__(self, rewards: Rewards, classify: bool, group_size: int) -> None:
        self._rewards = rewards
        self._classify = classify
        self._group_size = group_size
        self.calls: list[tuple[Call[RawScores], list[int]]] = []

    def submit(self, replies: Mapping[int, Reply]) -> None:
        """Some of this rank's own replies, keyed by their place in the batch."""
        self._call(replies, whole_batch=False)

    def submit_batch(self, replies: Sequence[Reply]) -> None:
        """Then all of them, for the rewards that may compare replies, whatever the number of devices."""
        if self._rewards.context.devices.is_main:
            self._call(dict(enumerate(replies)), whole_batch=True)

    def _call(self, replies: Mapping[int, Reply], *, whole_batch: bool) -> None:
        for reward in self._rewards.members:
            if replies and reward.whole_batch == whole_batch:
                work = partial(reward.score, replies=list(replies.values()), classify=self._classify)
                self.calls.append((Call(reward, work), list(replies)))

    def result(self, *, calibrate: bool = False) -> Scores:
        rewards, context = self._rewards, self._rewards.context
        try:
            results = wait_for(context, [call for call, _ in self.calls])
        except PrefloopError as error:
            # Whatever kept the scores away, the training so far is sound, and on `Unavailable` the loop saves it.
            raise Unavailable(error.message, param=error.param, code=error.code) from error
        own: dict[str, list[Answer]] = {reward.name: [] for reward in rewards.members}
        for (call, places), result in zip(self.calls, results, strict=True):
            own[call.reward.name].append(Answer(places, result, call.started, call.ended))
        ranks = context.devices.gather(own)
        raw = {name: in_order([answer for rank in ranks for answer in rank[name]]) for name in own}
        for reward in rewards.members:
            self._account(reward, raw[reward.name])
        parts = rewards.normalized({name: as_tensor(each.scores) for name, each in raw.items()}, calibrate=calibrate)
        seconds = {name: max(busy_seconds(rank[name]) for rank in ranks) for name in own}
        scores = Scores(rewards.total(parts, self._group_size), parts, raw, seconds)
        rewards.watch_missing(scores)
        return scores

    def _account(self, reward: Reward, raw: RawScores) -> None:
        counts = self._rewards.counts[reward.field]
        counts |= {name: counts.get(name, 0) + count for name, count in raw.counts.items()}
        if raw.replies_cut:
            self._rewards.context.report.warn_once(
                "reward_replies_cut",
                f"{reward.field}: {raw.replies_cut} replies were too long for {reward.pinned}, which did not read all "
                "of them. Lower `generation.max_new_tokens`, or use a model with a longer window.",
                replies=raw.replies_cut,
            )


def _count_answers(column: str, row: Row) -> int:
    return len(written_answers(row, column))


def _check_column(field: str, column: str, split: Split) -> None:
    if (answers := split.fact(f"answers:{column}")).all():
        return
    position = int(answers.argmin())
    raise no_answer(field, column, split.row(position), split.place(position))


def wait_for(context: Context, calls: Sequence[Call[Result]]) -> list[Result]:
    """The results of this rank's calls. All ranks wait together, and all raise if any call fails."""
    delayed: set[str] = set()
    try:
        while True:
            done = not wait([call.future for call in calls], timeout=_POLL_SECONDS).not_done
            with context.devices.failing_together():
                context.pulse()
                troubles = {call.reward.name: trouble for call in calls if (trouble := call.trouble())}
            reports = context.devices.gather((done, troubles))
            for name, trouble in (item for _, each in reports for item in each.items()):
                if name not in delayed:
                    delayed.add(name)
                    context.report.warn("reward_waiting", f"Waiting for the reward `{name}`. {trouble}", reward=name)
            if all(done for done, _ in reports):
                break
    finally:
        for call in calls:
            call.abandon()
    for name in sorted(delayed):
        context.report.info("reward_recovered", f"The reward `{name}` is answering again.", reward=name)
    return [call.future.result() for call in calls]
