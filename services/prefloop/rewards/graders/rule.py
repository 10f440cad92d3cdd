"""A rule that grades one reply at a time in a child process. A reply that it cannot get through scores 0."""

from collections.abc import Sequence
from typing import Any

from prefloop.errors import PrefloopError
from prefloop.rewards.base import Call, RawScores, Reply
from prefloop.rewards.child.process import Child, Failure, Stop
from prefloop.rewards.child.reward import ChildReward
from prefloop.rewards.rules import written_answers
from prefloop.spec.rewards import RewardSpec

_REPLY_SECONDS = 5.0
_LOADING_SECONDS = 300
_MEMORY_MB = 2048


class GradedRule(ChildReward):
    def __init__(self, field: str, spec: RewardSpec) -> None:
        arguments: dict[str, Any] = {} if spec.rule == "math" else {"schema": spec.json_schema or {}}
        loader = f"{__package__}.{'maths' if spec.rule == 'math' else 'documents'}:load"
        self._child = Child(field, loader, arguments, _MEMORY_MB)
        super().__init__(field, spec, [self._child])

    def connect(self, call: Call[None], *, chat: bool) -> None:
        with self.turn(call) as stop:
            self._start(stop)

    def score(self, call: Call[RawScores], replies: Sequence[Reply], *, classify: bool) -> RawScores:
        column, reads = self.spec.column, self.spec.reads
        cases = [(each.words(reads), tuple(written_answers(each.row, column) if column else ())) for each in replies]
        with self.turn(call) as stop:
            graded = {case: self._grade(*case, stop) for case in dict.fromkeys(cases)}
        scores = [graded[case][0] for case in cases]
        positive = [bool(score) for score in scores] if classify else None
        return RawScores(scores, positive=positive, counts={"given_up": sum(graded[case][1] for case in cases)})

    def _grade(self, text: str, answers: Sequence[str], stop: Stop) -> tuple[float | None, bool]:
        """The score, and whether the grader was given up on."""
        # An empty reply comes second, to tell a reply that cannot be read from a right answer that cannot.
        for given_up, attempt in enumerate((text, "")):
            self._start(stop)
            try:
                return self._child.ask({"text": attempt, "answers": answers}, _REPLY_SECONDS, stop), bool(given_up)
            except Failure:
                continue
        return None, True

    def _start(self, stop: Stop) -> None:
        try:
            self._child.start(_LOADING_SECONDS, stop)
        except Failure as failure:
            raise PrefloopError(
                f"Loading the rule `{self.spec.rule}` {failure.what}. Install what it needs with "
                f"`pip install 'prefloop[rewards]'`, and try again.\n{failure.stack or failure.printed}".rstrip(),
                code="reward_failed",
            ) from None
