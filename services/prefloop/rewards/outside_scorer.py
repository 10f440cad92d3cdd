"""Someone else's /v1/score. It gets each row's columns as `meta`, unless it is one that refuses unknown fields."""

import logging
import threading
from collections.abc import Sequence
from typing import Unpack

from prefloop.client.scoring import RewardClient, ScoreOptions
from prefloop.client.transport import NoAnswer
from prefloop.errors import InvalidInput, PrefloopError
from prefloop.rewards.rules import columns
from prefloop.rewards.servers import Server, with_remedy
from prefloop.spec.rows import Row
from prefloop.spec.scoring import ScoreInput, ScoreResponse

logger = logging.getLogger(__name__)

# So that a server which fails now and then is not taken for one that refuses `meta`.
_TRIALS = 3
_ABOUT_THE_CHECK = "This was the check at the start, whose input has no `meta`. The server must score that too."


class OutsideScorer:
    def __init__(self, field: str, server: Server, client: RewardClient) -> None:
        self._field, self._server, self._client = field, server, client
        self._check: ScoreInput | None = None
        """The first input that it scored, which had no `meta`."""
        self._takes_meta: bool | None = None
        self._deciding = threading.Lock()

    def score(self, model: str | None, inputs: Sequence[ScoreInput], **options: Unpack[ScoreOptions]) -> ScoreResponse:
        try:
            answer = self._score(model, inputs, options)
        except PrefloopError as error:
            if self._check is None and _may_be_about_the_body(error):
                raise with_remedy(error, _ABOUT_THE_CHECK) from None
            raise self._server.explained(error) from None
        self._check = self._check or inputs[0]
        return answer

    def _score(self, model: str | None, inputs: Sequence[ScoreInput], options: ScoreOptions) -> ScoreResponse:
        if self._takes_meta is not False and any(each.meta for each in inputs):
            try:
                answer = self._client.score(model, inputs, **options)
            except PrefloopError as error:
                if not (_may_be_about_the_body(error) and self._refuses_meta(error, model, options)):
                    raise
            else:
                self._takes_meta = True
                return answer
        return self._client.score(model, [each.model_copy(update={"meta": None}) for each in inputs], **options)

    def _refuses_meta(self, error: PrefloopError, model: str | None, options: ScoreOptions) -> bool:
        """Told by an empty `meta`. A scorer that only stumbles over one row's must not be left to score without it."""
        with self._deciding:
            if self._takes_meta is None and (check := self._check) is not None:
                with_meta = check.model_copy(update={"meta": {}})
                trials = [(with_meta, False), (check, True)] * (1 if isinstance(error, InvalidInput) else _TRIALS)
                if all(self._scores(model, each, options) == expected for each, expected in trials):
                    self._takes_meta = False
                    logger.warning("%s: The server refuses `meta`, so it does not get the rows' columns.", self._field)
            return self._takes_meta is False

    def _scores(self, model: str | None, item: ScoreInput, options: ScoreOptions) -> bool:
        try:
            self._client.score(model, [item], **options)
        except PrefloopError as error:
            if _may_be_about_the_body(error):
                return False
            raise
        return True


def other_columns(row: Row) -> dict[str, object]:
    return {name: value for name, value in columns(row).items() if value is not None or name in row.meta}


def _may_be_about_the_body(error: PrefloopError) -> bool:
    """A server that does not validate may instead raise, and so answer 500 or hang up."""
    if isinstance(error, NoAnswer):
        return error.delivered and not error.busy
    return isinstance(error, InvalidInput) or error.status == 500
