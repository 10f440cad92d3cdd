"""One reward's scores, and the background call in which they are fetched."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception

from prefloop.client.transport import BadAnswer, backoff_seconds
from prefloop.errors import PrefloopError, Unavailable
from prefloop.spec.rewards import ReplyPart, RewardSpec
from prefloop.spec.rows import Completion, Message, Row, as_completion
from prefloop.spec.scoring import ScoreStatistics

Result = TypeVar("Result")
Answer = TypeVar("Answer")

_SECONDS_BEFORE_SLOW = 60
_LONGEST_PAUSE_SECONDS = 10
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Reply:
    row: Row
    text: str
    """As it was sampled."""
    parsed: Message | None = None
    """Where it has reasoning or tool calls."""
    ids: tuple[int, ...] = ()
    """The policy's tokens, with the one that ended the reply."""
    place: str = "a row"
    """Where the row lies, for a message: "line 7 of the train data"."""

    def words(self, part: ReplyPart) -> str:
        """What a rule reads."""
        if self.parsed is None:
            return "" if part == "reasoning" else self.text
        return {"answer": self.parsed.content, "reasoning": self.parsed.reasoning_content or "", "all": self.text}[part]

    def completion(self, part: ReplyPart) -> Completion:
        """What a model reads. A tool call is an answer to it."""
        if self.parsed is None or part == "reasoning":
            return self.words(part)
        return as_completion([self.parsed.model_copy(update={"reasoning_content": None} if part == "answer" else {})])


@dataclass(frozen=True)
class RawScores:
    scores: Sequence[float | None]
    """None is a missing score. All others are finite."""
    replies_cut: int = 0
    positive: list[bool] | None = None
    notes: dict[str, list[str | float | None]] = field(default_factory=dict)
    """Columns for the tables of samples, with an entry for each reply, such as a judge's `reason`."""
    counts: dict[str, float] = field(default_factory=dict)
    """Metrics that add up over a step's calls, such as tokens."""
    means: dict[str, float] = field(default_factory=dict)
    """Metrics that are averaged over a step's calls."""


class Reward(ABC):
    """`score` may be called from several threads at once."""

    whole_batch: ClassVar[bool] = False
    """Whether it gets a batch's replies in one call, in order and on the main rank, and not as they are sampled."""
    remote: ClassVar[bool] = False
    """Whether it waits for a server, for up to `wait_seconds`. Any other keeps to its own time limits."""

    def __init__(self, field: str, spec: RewardSpec) -> None:
        self.field = field
        self.spec = spec
        self.name = spec.name or spec.default_name()
        self.pinned: str | None = None
        """The exact model that answers."""
        self.statistics: ScoreStatistics | None = None
        """What `normalize` applies."""
        self.max_length: int | None = None
        self.columns: set[str] = set()
        """The data's, which a batch may lack all the same."""
        self.step = self.total_steps = 0
        """How many steps the job has finished, and has in all."""

    def connect(self, call: "Call[None]", *, chat: bool) -> None:  # noqa: B027 (a rule has nothing to reach)
        """Check that the reward exists, and pin it unless it is pinned already. `chat` is the policy's format."""

    @abstractmethod
    def score(self, call: "Call[RawScores]", replies: Sequence[Reply], *, classify: bool) -> RawScores:
        """With `classify`, also say which replies are positive, where that has a meaning."""

    def close(self) -> None:  # noqa: B027
        """End its processes and connections."""


class Call(Generic[Result]):
    """Work for one reward in a daemon thread, so that neither a stop nor the exit waits for a request that hangs."""

    def __init__(self, reward: Reward, work: Callable[["Call[Result]"], Result]) -> None:
        self.reward = reward
        self.future: Future[Result] = Future()
        self.failure: str | None = None
        """Why a request last had to be sent again."""
        self._abandoned = threading.Event()
        self._asked_at: dict[int, float] = {}
        """By thread, when the request that it is waiting on was first sent."""
        self.started = self.ended = time.monotonic()
        threading.Thread(target=self._run, args=(work,), name=f"reward-{reward.name}", daemon=True).start()

    def _run(self, work: Callable[["Call[Result]"], Result]) -> None:
        try:
            result = work(self)
            self.ended = time.monotonic()
            self.future.set_result(result)
        except Exception as error:
            self.future.set_exception(error)

    def retrying(self, request: Callable[[], Answer]) -> Answer:
        """Send a request until it is answered. The thread that waits holds the deadline, and abandons the call."""
        self._pause(0)
        retrying = Retrying(retry=retry_if_exception(self._may_pass), wait=self._pause_seconds, sleep=self._pause)
        self._asked_at[threading.get_ident()] = time.monotonic()
        try:
            return retrying(request)
        finally:
            del self._asked_at[threading.get_ident()]

    def side_by_side(self, tasks: Sequence[Callable[[], Answer]], slots: threading.Semaphore) -> list[Answer]:
        """Run each task in a daemon thread once it has a slot. The first to fail ends the call with its error."""
        futures: list[Future[Answer]] = []
        failures: list[Exception] = []

        def run(task: Callable[[], Answer], future: Future[Answer]) -> None:
            try:
                future.set_result(task())
            except Exception as error:
                failures.append(error)
                self.abandon()
                future.set_exception(error)
            finally:
                slots.release()

        while len(futures) < len(tasks) and not self.abandoned:
            if slots.acquire(timeout=_POLL_SECONDS):
                task, future = tasks[len(futures)], Future[Answer]()
                futures.append(future)
                threading.Thread(target=run, args=(task, future), name=f"ask-{self.reward.name}", daemon=True).start()
        if not failures:
            wait(futures, return_when=FIRST_EXCEPTION)
        if failures:
            raise failures[0]
        self._pause(0)
        return [future.result() for future in futures]

    def _pause_seconds(self, state: RetryCallState) -> float:
        asked_for: float = getattr(state.outcome and state.outcome.exception(), "retry_after_seconds", 0)
        limit = self.reward.spec.wait_seconds
        if asked_for > limit:
            raise Unavailable(
                f"The server asks for a pause of {asked_for:,.0f} seconds, and `wait_seconds` is {limit:g}. "
                f"{self.failure} Resume the job later, or raise `{self.reward.field}.wait_seconds`.",
                code="reward_unavailable",
            )
        return max(asked_for, backoff_seconds(state, longest=_LONGEST_PAUSE_SECONDS))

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

    @property
    def abandoned(self) -> bool:
        return self._abandoned.is_set()

    def trouble(self) -> str | None:
        """What has held this call up, if anything. Raises its error, or `Unavailable` once it is overdue."""
        reward, now = self.reward, time.monotonic()
        seconds = now - min(self._asked_at.copy().values(), default=now)  # waiting for a slot does not count
        if self.future.done():
            error = self.future.exception()
            if isinstance(error, PrefloopError):
                error.message, error.param = f"{reward.field}: {error.message}", reward.field
                error.args = (error.message,)
            self.future.result()
            return self.failure
        if not reward.remote:
            return None
        if seconds > reward.spec.wait_seconds:
            raise Unavailable(
                f"{reward.field}: No scores came within {reward.spec.wait_seconds:g} seconds. "
                f"{self.failure or 'The server took the request and did not answer.'} "
                f"Resume the job once the server is back, or raise `{reward.field}.wait_seconds`.",
                param=reward.field,
                code="reward_unavailable",
            )
        return self.failure or ("The server is slow to answer." if seconds > _SECONDS_BEFORE_SLOW else None)
