"""Several rewards as one score: pinned, normalised, weighted and combined."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from prefloop.checks.rewards import no_answer
from prefloop.errors import PrefloopError, Unavailable
from prefloop.rendering.renderer import Renderer
from prefloop.rewards.base import Call, RawScores, Reply, Result, Reward
from prefloop.rewards.remote import RemoteModel
from prefloop.rewards.rules import Rule, expected_answers
from prefloop.spec.rewards import Combine, RewardSpec
from prefloop.spec.rows import Row
from prefloop.spec.scoring import ScoreStatistics
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Scores:
    """Each tensor has one entry for each reply."""

    total: Tensor
    parts: dict[str, Tensor]
    """By reward name: after normalisation, before the weight."""
    replies_cut: int
    positive: Tensor | None
    """On request, for the first reward: its label is the classifier's top one, or its only score is above 0."""


class Rewards:
    """All ranks call every method."""

    def __init__(self, context: Context, specs: Iterable[tuple[str, RewardSpec]], combine: Combine = "sum") -> None:
        self.context = context
        self._combine = combine
        self.members: list[Reward] = [
            Rule(field, spec) if spec.rule else RemoteModel(field, spec, context.settings) for field, spec in specs
        ]

    def connect(self, renderer: Renderer) -> None:
        """Check each reward, and pin those that `restore` has not. The main rank decides, and the others follow it."""
        context, is_main, chat = self.context, self.context.devices.is_main, renderer.text_format.mode == "chat"
        wait_for(context, [Call(each, partial(each.connect, chat=chat)) for each in self.members if is_main])
        self.restore(context.devices.gather(self.state())[0])
        wait_for(context, [Call(each, partial(each.connect, chat=chat)) for each in self.members if not is_main])
        for reward in self.members:
            if reward.pinned is not None:
                message = f"{reward.field}: scores come from {reward.pinned}."
                context.report.info("reward_pinned", message, field=reward.field, model=reward.pinned)

    def state(self) -> dict[str, Any]:
        return {
            reward.field: {"pinned": reward.pinned, "statistics": reward.statistics and reward.statistics.model_dump()}
            for reward in self.members
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        for reward in self.members:
            if saved := state.get(reward.field):
                reward.pinned = saved["pinned"]
                reward.statistics = saved["statistics"] and ScoreStatistics(**saved["statistics"])

    def facts(self) -> Facts:
        """What `check_prompts` needs to know of each row."""
        wanted = [reward.spec.column for reward in self.members if reward.spec.column is not None]
        return {f"answers:{column}": partial(_count_answers, column) for column in wanted}

    def check_prompts(self, splits: Sequence[Split], max_new_tokens: int) -> None:
        """Refuse prompts that a rule cannot score, and say if a model's window looks too short for them."""
        longest = max((int(split.rows.lengths[split.indices].max()) for split in splits), default=0)
        for reward in self.members:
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
            return scoring.result(calibrate=calibrate)

    @contextmanager
    def scoring(self, *, classify: bool = False) -> Iterator["Scoring"]:
        """Score in the background while the caller goes on."""
        scoring = Scoring(self, classify)
        try:
            yield scoring
        finally:
            for call, _ in scoring.calls:
                call.abandon()

    def combine(self, raw: Mapping[str, Tensor], *, calibrate: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """The total and its parts, from each reward's raw scores by name."""
        parts = dict(raw)
        for reward in self.members:
            if not reward.spec.normalize:
                continue
            if reward.statistics is None and calibrate:
                reward.statistics = self._measure(reward, raw[reward.name])
            assert reward.statistics is not None, "Score the starting policy's replies with `calibrate` first."
            parts[reward.name] = (raw[reward.name] - reward.statistics.mean) / reward.statistics.std
        # A reward of weight 0 is only watched. In a minimum it would cap every score at 0.
        counted = [reward for reward in self.members if reward.spec.weight] or self.members
        weighted = torch.stack([reward.spec.weight * parts[reward.name] for reward in counted])
        return weighted.sum(0) if self._combine == "sum" else weighted.amin(0), parts

    def _measure(self, reward: Reward, scores: Tensor) -> ScoreStatistics:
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
    """One batch of replies on its way to the rewards. Each rank submits its own; `result` gives all of them to all."""

    def __init__(self, rewards: Rewards, classify: bool) -> None:
        self._rewards = rewards
        self._classify = classify
        self.calls: list[tuple[Call[RawScores], list[int]]] = []

    def submit(self, replies: Mapping[int, Reply]) -> None:
        """`replies` are keyed by their place in the batch."""
        for reward in self._rewards.members if replies else ():
            work = partial(reward.score, replies=list(replies.values()), classify=self._classify)
            self.calls.append((Call(reward, work), list(replies)))

    def result(self, *, calibrate: bool = False) -> Scores:
        rewards, context = self._rewards, self._rewards.context
        try:
            answers = wait_for(context, [call for call, _ in self.calls])
        except PrefloopError as error:
            # Whatever kept the scores away, the training so far is sound, and on `Unavailable` the loop saves it.
            raise Unavailable(error.message, param=error.param, code=error.code) from error
        own = [(call.reward.name, places, answer) for (call, places), answer in zip(self.calls, answers, strict=True)]
        gathered = [each for share in context.devices.gather(own) for each in share]
        merged = {
            reward.name: _in_order([(places, answer) for name, places, answer in gathered if name == reward.name])
            for reward in rewards.members
        }
        for reward in rewards.members:
            if cut := merged[reward.name].replies_cut:
                context.report.warn_once(
                    "reward_replies_cut",
                    f"{reward.field}: {cut} replies were too long for {reward.pinned}, which did not read all of "
                    "them. Lower `generation.max_new_tokens`, or use a model with a longer window.",
                    replies=cut,
                )
        raw = {name: torch.tensor(each.scores, dtype=torch.float64) for name, each in merged.items()}
        total, parts = rewards.combine(raw, calibrate=calibrate)
        positive = merged[rewards.members[0].name].positive
        cut = sum(each.replies_cut for each in merged.values())
        return Scores(total, parts, cut, None if positive is None else torch.tensor(positive))


def _in_order(chunks: Sequence[tuple[list[int], RawScores]]) -> RawScores:
    places = [place for each, _ in chunks for place in each]
    order = sorted(range(len(places)), key=places.__getitem__)
    scores = [score for _, chunk in chunks for score in chunk.scores]
    positive = [flag for _, chunk in chunks for flag in chunk.positive or ()]
    cut = sum(chunk.replies_cut for _, chunk in chunks)
    return RawScores([scores[index] for index in order], cut, [positive[i] for i in order] if positive else None)


def _count_answers(column: str, row: Row) -> int:
    return len(expected_answers(row, column))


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
