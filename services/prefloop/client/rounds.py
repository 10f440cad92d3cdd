"""The client's methods for rating rounds."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from prefloop.client.calls import Calls, once, record_id
from prefloop.client.transport import path
from prefloop.spec.records import Dataset
from prefloop.spec.rounds import DEFAULT_PROMPTS, Ballot, RatingLink, Round, RoundSampling, VoteChoice

_POLL_SECONDS = 0.5


class RoundCalls(Calls):
    def open_round(
        self,
        prompts: str | Dataset,
        model: str,
        baseline: str,
        collection: str,
        *,
        reward_model: str | None = None,
        max_prompts: int = DEFAULT_PROMPTS,
        sampling: RoundSampling | Mapping[str, Any] | None = None,
        seed: int = 0,
        idempotency_key: str | None = None,
    ) -> Round:
        """Have two policies answer an uploaded dataset's prompts, for people to vote on. It returns at once."""
        body = {"prompts": record_id(prompts), "model": model, "baseline": baseline, "collection": collection}
        options = {"reward_model": reward_model, "max_prompts": max_prompts, "sampling": sampling or {}, "seed": seed}
        return self._api.call("POST", path("rounds"), Round, body=body | options, headers=once(idempotency_key))

    def list_rounds(self, *, limit: int | None = None) -> list[Round]:
        return self._list(path("rounds"), Round, limit)

    def get_round(self, round: str | Round) -> Round:
        return self._api.call("GET", _path(round), Round)

    def follow_round(self, round: str | Round) -> Iterator[Round]:
        """The round, again and again while it is being prepared. The last one is open, closed or failed."""
        while (state := self.get_round(round)).status == "preparing":
            yield state
            time.sleep(_POLL_SECONDS)
        yield state

    def rating_link(self, round: str | Round) -> str:
        """The address for raters, on this client's `url`. It holds the rating key."""
        return self._api.url + self._api.call("POST", _path(round, "link"), RatingLink).path

    def close_round(self, round: str | Round) -> Round:
        return self._api.call("POST", _path(round, "close"), Round)

    def reopen_round(self, round: str | Round) -> Round:
        """Go on with a closed or failed round."""
        return self._api.call("POST", _path(round, "reopen"), Round)

    def delete_round(self, round: str | Round) -> None:
        """The pairs that its votes added stay in their collection."""
        self._api.send("DELETE", _path(round), repeatable=False)

    def next_ballot(self, round: str | Round, rater: str) -> Ballot:
        """The pair that `rater` is to vote on. The rating key may call this, `vote` and `undo_vote`."""
        return self._api.call("POST", _path(round, "raters", rater, "next"), Ballot)

    def vote(self, round: str | Round, rater: str, pair_id: str, choice: VoteChoice) -> Ballot:
        return self._api.call("PUT", _path(round, "raters", rater, "votes", pair_id), Ballot, body={"choice": choice})

    def undo_vote(self, round: str | Round, rater: str, pair_id: str) -> Ballot:
        return self._api.call("DELETE", _path(round, "raters", rater, "votes", pair_id), Ballot)


def _path(round: str | Round, *rest: str) -> str:
    return path("rounds", round if isinstance(round, str) else round.id, *rest)
