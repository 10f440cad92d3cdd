"""A reward function, called once a batch in child processes."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from functools import partial
from typing import Any

from prefloop.errors import Forbidden
from prefloop.rewards.base import Call, RawScores, Reply
from prefloop.rewards.child.process import Child, Failure, Stop
from prefloop.rewards.child.reward import ChildReward
from prefloop.rewards.functions import calling
from prefloop.rewards.functions.batches import arguments, plain_columns, shares
from prefloop.rewards.functions.failures import explain, find_culprits
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec

# In the search for the reply at fault, one that takes this long by itself counts as the one that hangs.
_TRIAL_SECONDS = 5


class FunctionReward(ChildReward):
    whole_batch = True

    def __init__(self, field: str, spec: RewardSpec, settings: Settings) -> None:
        loader, given = "load_trl", {"name": spec.trl}
        if spec.python is not None:
            try:
                settings.require_reward_code()
            except Forbidden as error:
                raise Forbidden(f"{field}.python: {error.message}", param=f"{field}.python") from None
            loader, given = "load_source", spec.python.model_dump()
        load = given | {"options": spec.model_dump(mode="json", include={"options"})["options"] or {}}
        children = [Child(field, f"{calling.__name__}:{loader}", load, spec.memory_mb) for _ in range(spec.processes)]
        super().__init__(field, spec, children)

    def connect(self, call: Call[None], *, chat: bool) -> None:
        with self.turn(call) as stop:
            self._side_by_side([partial(self._start, child) for child in self.children], stop)

    def score(self, call: Call[RawScores], replies: Sequence[Reply], *, classify: bool) -> RawScores:
        with self.turn(call) as stop:
            self.columns.update(name for reply in replies for name in plain_columns(reply.row))
            parts = zip(self.children, shares(replies, len(self.children)), strict=False)
            try:
                answers = self._side_by_side([partial(self._score_share, *part) for part in parts], stop)
            except _ShareFailed as failed:
                child, share, failure = failed.args
                culprits = find_culprits(failure, share, partial(self._try, child, stop))
                raise explain(self.field, self.spec, failure, culprits) from None
        return _joined(answers, classify)

    def _side_by_side(self, tasks: Sequence[Callable[[Stop], Any]], stop: Stop) -> list[Any]:
        """The first to fail stops the others."""

        def run(task: Callable[[Stop], Any], own: Call[Any]) -> Any:
            return task(lambda: own.abandoned or stop())

        calls = [Call(self, partial(run, task)) for task in tasks]
        futures = [each.future for each in calls]
        first = wait(futures, return_when=FIRST_EXCEPTION).done
        for each in calls:
            each.abandon()
        wait(futures)
        return [future.result() for future in futures if future in first]

    def _start(self, child: Child, stop: Stop) -> None:
        try:
            child.start(self.spec.timeout_seconds, stop)
        except Failure as failure:
            raise explain(self.field, self.spec, failure) from None

    def _score_share(self, child: Child, share: Sequence[Reply], stop: Stop) -> dict[str, Any]:
        self._start(child, stop)
        try:
            return child.ask(self._request(share), self.spec.timeout_seconds, stop)
        except Failure as failure:
            raise _ShareFailed(child, share, failure) from None

    def _try(self, child: Child, stop: Stop, replies: Sequence[Reply], loading_seconds: float) -> None:
        try:
            child.start(loading_seconds, stop)
        except Failure as failure:
            raise Failure("misfit", failure.what) from None  # which says nothing about these replies
        child.ask(self._request(replies), min(self.spec.timeout_seconds, _TRIAL_SECONDS), stop)

    def _request(self, replies: Sequence[Reply]) -> dict[str, Any]:
        state = {"global_step": self.step, "max_steps": self.total_steps}
        state |= {"is_world_process_zero": True, "is_local_process_zero": True}
        return arguments(self.spec, replies, sorted(self.columns)) | {"state": state}


class _ShareFailed(Exception):
    """Holds the child, its replies and its failure."""


def _joined(answers: Sequence[dict[str, Any]], classify: bool) -> RawScores:
    scores = [score for answer in answers for score in answer["scores"]]
    notes = {
        name: [note for answer in answers for note in answer["notes"].get(name, [None] * len(answer["scores"]))]
        for name in dict.fromkeys(name for answer in answers for name in answer["notes"])
    }
    means = {}
    for name in dict.fromkeys(name for answer in answers for name in answer["means"]):
        weighted = [(answer["means"][name], len(answer["scores"])) for answer in answers if name in answer["means"]]
        means[name] = sum(mean * count for mean, count in weighted) / sum(count for _, count in weighted)
    positive = [score is not None and score > 0 for score in scores] if classify else None
    return RawScores(scores, positive=positive, notes=notes, means=means)
