"""One reward's turn in a trial. Whatever goes wrong with it is recorded, and touches no other."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from threading import Event

from prefloop.errors import PrefloopError, Unavailable
from prefloop.rewards.base import Call, RawScores, Reply, Result, Reward
from prefloop.rewards.sources import build_reward
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.scoring import ScoreStatistics
from prefloop.trial.report import TRICKS, TriedReply, TriedReward

Entry = tuple[Reply, TriedReply]
"""A reply as a reward reads it, and where its scores go."""

_LIMITS = ("wait_seconds", "timeout_seconds")
_SILENT = "The server took the request and did not answer."
_POLL_SECONDS = 0.1
_PATIENCE_WITH_A_DOWN_SERVER = 0.1
"""A share of the wait. One that is merely slow may be loading a model, and gets all of it."""


@dataclass(frozen=True)
class Conditions:
    settings: Settings
    chat: bool
    total_steps: int
    wait_seconds: float
    stopped: Event = field(default_factory=Event)


class Run:
    def __init__(self, field: str, spec: RewardSpec, conditions: Conditions) -> None:
        self.spec = spec
        self.result = TriedReward(field=field, name=spec.name or spec.default_name(), weight=spec.weight)
        self.statistics: ScoreStatistics | None = None
        self._conditions = conditions
        self._answers: list[tuple[Sequence[Entry], RawScores]] = []

    def score(self, entries: Sequence[Entry]) -> None:
        conditions, result = self._conditions, self.result
        limits = {name: min(getattr(self.spec, name), conditions.wait_seconds) for name in _LIMITS}
        started = time.monotonic()
        try:
            reward = build_reward(result.field, self.spec.model_copy(update=limits), conditions.settings)
            reward.total_steps = conditions.total_steps
            try:
                connect = partial(reward.connect, chat=conditions.chat)
                _, result.start_seconds = self._call(reward, connect, _PATIENCE_WITH_A_DOWN_SERVER)
                self.statistics = reward.statistics
                self._score_all(reward, entries)
            finally:
                reward.close()
        except Exception as error:
            result.error = _describe(error)
            if time.monotonic() - started >= conditions.wait_seconds:
                result.error += f"\nA test waits at most {conditions.wait_seconds:g} seconds. For longer, raise --wait."

    def record(self) -> None:
        """Apart from `score`, which runs in threads, so that the scores of a reply keep the spec's order."""
        name = self.result.field
        for entries, raw in self._answers:
            for index, ((_, tried), score) in enumerate(zip(entries, raw.scores, strict=True)):
                tried.scores[name] = score
                if notes := {key: note for key, notes in raw.notes.items() if (note := notes[index]) is not None}:
                    tried.notes[name] = notes

    def _score_all(self, reward: Reward, entries: Sequence[Entry]) -> None:
        """In one call, as in a step. If that fails soon, in parts, to learn whether only a trick breaks the reward."""
        started = time.monotonic()
        try:
            self._score(reward, entries)
            return
        except Exception as error:
            if time.monotonic() - started >= min(getattr(reward.spec, name) for name in _LIMITS):
                raise
            self.result.error = _describe(error)
        self._score(reward, [entry for entry in entries if entry[1].origin not in TRICKS])
        culprits = {}
        for trick, name in TRICKS.items():
            try:
                self._score(reward, [entry for entry in entries if entry[1].origin == trick])
            except Exception as error:
                culprits[name] = _describe(error)
        if culprits:
            self.result.error = f"It fails on {' and on '.join(culprits)}. {next(iter(culprits.values()))}"

    def _score(self, reward: Reward, entries: Sequence[Entry]) -> None:
        if entries:
            replies = [reply for reply, _ in entries]
            raw, seconds = self._call(reward, partial(reward.score, replies=replies, classify=False))
            self._answers.append((entries, raw))
            self.result.seconds = (self.result.seconds or 0) + seconds

    def _call(self, reward: Reward, work: Callable[[Call[Result]], Result], share: float = 1) -> tuple[Result, float]:
        """`share` is how much of the wait may be spent on a server that refuses."""
        call, limit = Call(reward, work), reward.spec.wait_seconds
        try:
            while not wait([call.future], _POLL_SECONDS).done:
                if self._conditions.stopped.is_set():
                    raise Unavailable("The trial was stopped.")
                if share < 1 and call.failure and time.monotonic() - call.started > share * limit:
                    raise Unavailable(call.failure)
                if _is_overdue(call):
                    raise Unavailable(f"No scores came within {limit:g} seconds. {call.failure or _SILENT}")
        finally:
            call.abandon()
        return call.future.result(), call.ended - call.started


def _is_overdue(call: Call[Result]) -> bool:
    try:
        call.trouble()
    except Exception:
        return not call.future.done()
    return False


def _describe(error: Exception) -> str:
    return error.message if isinstance(error, PrefloopError) else f"{type(error).__name__}: {error}"
