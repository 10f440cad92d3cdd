"""One reward's scores, and the background call in which they are fetched."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from tenacity import Retrying, retry_if_exception

from prefloop.client.transport import BadAnswer, backoff_seconds
from prefloop.errors import PrefloopError, Unavailable
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Row
from prefloop.spec.scoring import ScoreStatistics
from prefloop_worker.training.context import Context

Result = TypeVar("Result")
Answer = TypeVar("Answer")

_POLL_SECONDS = 0.25
_SECONDS_BEFORE_SLOW = 60
_LONGEST_PAUSE_SECONDS = 10


@dataclass(frozen=True)
class Reply:
    row: Row
    text: str


@dataclass(frozen=True)
class RawScores:
    scores: list[float]
    replies_cut: int = 0
    positive: list[bool] | None = None


class Source(ABC):
    def __init__(self, field: str, spec: RewardSpec) -> None:
        self.field = field
        self.spec = spec
        self.name = spec.name or spec.default_name()
        self.pinned: str | None = None
        """The exact model that answers."""
        self.statistics: ScoreStatistics | None = None
        """What `normalize` applies."""
        self.max_length: int | None = None

    def connect(self, call: "Call[None]") -> None:  # noqa: B027 (a rule has nothing to reach)
        """Check that the reward exists, and pin it unless it is pinned already."""

    @abstractmethod
    def score(self, call: "Call[RawScores]", replies: Sequence[Reply], *, classify: bool) -> RawScores:
        """With `classify`, also say which replies are positive, where that has a meaning."""


class Call(Generic[Result]):
    """Work for one reward in a daemon thread, so that neither a stop nor the exit waits for a request that hangs."""

    def __init__(self, source: Source, work: Callable[["Call[Result]"], Result]) -> None:
        self.source = source
        self.future: Future[Result] = Future()
        self.failure: str | None = None
        """Why a request last had to be sent again."""
        self._abandoned = threading.Event()
        self._asked_at = time.monotonic()
        threading.Thread(target=self._run, args=(work,), name=f"reward-{source.name}", daemon=True).start()

    def _run(self, work: Callable[["Call[Result]"], Result]) -> None:
        try:
            self.future.set_result(work(self))
        except Exception as error:
            self.future.set_exception(error)

    def retrying(self, request: Callable[[], Answer]) -> Answer:
        """Send a request until it is answered. The thread that waits holds the deadline, and abandons the call."""
        self._pause(0)
        self._asked_at = time.monotonic()
        pause = partial(backoff_seconds, longest=_LONGEST_PAUSE_SECONDS)
        return Retrying(retry=retry_if_exception(self._may_pass), wait=pause, sleep=self._pause)(request)

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, PrefloopError) or error.status < 500 or isinstance(error, BadAnswer):
            return False
        self.failure = error.message
        return True

    def _pause(self, seconds: float) -> None:
        if self._abandoned.wait(seconds):
            raise Unavailable("The request was abandoned.")

    def abandon(self) -> None:
        self._abandoned.set()

    def trouble(self) -> str | None:
        """What has held this call up, if anything. Raises its error, or `Unavailable` once it is overdue."""
        source, seconds = self.source, time.monotonic() - self._asked_at
        if self.future.done():
            error = self.future.exception()
            if isinstance(error, PrefloopError):
                error.message, error.param = f"{source.field}: {error.message}", source.field
                error.args = (error.message,)
            self.future.result()
            return self.failure
        if seconds > source.spec.wait_seconds:
            raise Unavailable(
                f"{source.field}: No scores came within {source.spec.wait_seconds:g} seconds. "
                f"{self.failure or 'The server took the request and did not answer.'} "
                f"Resume the job once the server is back, or raise `{source.field}.wait_seconds`.",
                param=source.field,
                code="reward_unavailable",
            )
        return self.failure or ("The server is slow to answer." if seconds > _SECONDS_BEFORE_SLOW else None)


def wait_for(context: Context, calls: Sequence[Call[Result]]) -> list[Result]:
    """The results of this rank's calls. All ranks wait together, and all raise if any call fails."""
    delayed: set[str] = set()
    try:
        while True:
            done = not wait([call.future for call in calls], timeout=_POLL_SECONDS).not_done
            with context.devices.agreeing():
                context.pulse()
                troubles = {call.source.name: trouble for call in calls if (trouble := call.trouble())}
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
