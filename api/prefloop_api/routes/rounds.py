"""Rating rounds."""

import re
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from prefloop.jobs.rounds import lifecycle, results, voting
from prefloop.serving.access import Role
from prefloop.spec.base import NAME_PATTERN
from prefloop.spec.records import Page
from prefloop.spec.rounds import Ballot, RatingLink, Round, RoundRequest, VoteRequest
from prefloop_api.dependencies import After, CurrentStore, IdempotencyKey, Limit
from prefloop_api.rounds.link import rating_link

router = APIRouter(prefix="/v1/rounds", tags=["rounds"])

Rater = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$", description="Any name. The rating page makes a random one.")]

_RATING = re.compile(r"POST /v1/rounds/[^/]+/raters/[^/]+/next|(PUT|DELETE) /v1/rounds/[^/]+/raters/[^/]+/votes/[^/]+")


def required_role(method: str, path: str) -> Role | None:
    return Role.RATE if _RATING.fullmatch(f"{method} {path}") else None


@router.post("", status_code=201)
def open_round(store: CurrentStore, body: RoundRequest, key: IdempotencyKey = None) -> Round:
    """Open a round. It is `preparing` while its replies are sampled, and then takes votes."""
    return lifecycle.open_round(store, body, idempotency_key=key)


@router.get("")
def list_rounds(store: CurrentStore, after: After = None, limit: Limit = 50) -> Page[Round]:
    """Newest first."""
    return results.list_rounds(store, after=after, limit=limit)


@router.get("/{round_id}")
def get_round(store: CurrentStore, round_id: str) -> Round:
    """Its progress, people's win rate, and how often the reward model agrees with them."""
    return results.get_round(store, round_id)


@router.post("/{round_id}/link")
def make_rating_link(request: Request, response: Response, store: CurrentStore, round_id: str) -> RatingLink:
    """The link for raters. It holds the rating key, so only the admin gets it."""
    response.headers["Cache-Control"] = "no-store"
    return rating_link(request.app.state.settings, results.get_round(store, round_id).id)


@router.post("/{round_id}/close")
def close_round(store: CurrentStore, round_id: str) -> Round:
    """Stop sampling, and take no more votes."""
    return lifecycle.close_round(store, round_id)


@router.post("/{round_id}/reopen")
def reopen_round(store: CurrentStore, round_id: str) -> Round:
    """Go on with a closed or failed round. Prompts that failed are tried again."""
    return lifecycle.reopen_round(store, round_id)


@router.delete("/{round_id}", status_code=204)
def delete_round(store: CurrentStore, round_id: str) -> None:
    """The pairs that its votes added stay in their collection."""
    lifecycle.delete_round(store, round_id)


@router.post("/{round_id}/raters/{rater}/next")
def next_ballot(store: CurrentStore, round_id: str, rater: Rater) -> Ballot:
    """The pair that this rater is to vote on: the same until they do. For the rating key, as are votes."""
    return voting.next_ballot(store, round_id, rater)


@router.put("/{round_id}/raters/{rater}/votes/{pair_id}")
def cast_vote(store: CurrentStore, round_id: str, rater: Rater, pair_id: str, body: VoteRequest) -> Ballot:
    """Vote, and get the next pair. The same vote again changes nothing, and another replaces it."""
    return voting.cast_vote(store, round_id, rater, pair_id, body.choice)


@router.delete("/{round_id}/raters/{rater}/votes/{pair_id}")
def undo_vote(store: CurrentStore, round_id: str, rater: Rater, pair_id: str) -> Ballot:
    """Take a vote back, with its row in the collection, and get that pair again."""
    return voting.undo_vote(store, round_id, rater, pair_id)
