"""What a rater does. Nothing that is returned or raised here names a model or holds a score."""

import hmac
import json
from contextlib import suppress

from sqlalchemy import Connection, and_, delete, func, insert, select, update

from prefloop.errors import Conflict, NotFound
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.feedback.collections import add_row, remove_row
from prefloop.jobs.rounds.results import round_row
from prefloop.jobs.rounds.tables import round_pairs, round_raters, round_votes
from prefloop.jobs.store import Store
from prefloop.spec.rounds import Ballot, BlindPair, CastVote, ShownTurn, VoteChoice
from prefloop.spec.rows import Message, PairRow, PromptRow, as_completion, message_text

# After this long, a rater is taken to have left the pair that they were shown.
_ATTENTION_SECONDS = 600


def next_ballot(store: Store, round_id: str, rater: str) -> Ballot:
    """The same pair, with the same sides, until the rater votes on it."""
    with store.database.write() as connection:
        return _Rater(connection, round_id, rater).ballot()


def cast_vote(store: Store, round_id: str, rater: str, pair_id: str, choice: VoteChoice) -> Ballot:
    """A rater has one vote on a pair: the same again changes nothing, and another replaces it."""
    with store.database.write() as connection:
        voter = _Rater(connection, round_id, rater)
        voter.vote(pair_id, choice)
        return voter.ballot()


def undo_vote(store: Store, round_id: str, rater: str, pair_id: str) -> Ballot:
    """The pair comes before the rater again."""
    with store.database.write() as connection:
        voter = _Rater(connection, round_id, rater)
        voter.undo(pair_id)
        return voter.ballot()


class _Rater:
    """One rater in one round, for the length of a transaction."""

    def __init__(self, connection: Connection, round_id: str, rater: str) -> None:
        self._connection = connection
        self._round = round_row(connection, round_id)
        self._rater = rater
        self._own = {"round_id": round_id, "rater": rater}

    def ballot(self) -> Ballot:
        pair_id = self._pair_in_hand() if self._round.status == "open" else None
        ready = select(func.count()).select_from(round_pairs).filter_by(round_id=self._round.id, status="ready")
        last = self._last_vote()
        return Ballot(
            status=self._round.status,
            pairs=self._connection.execute(ready).scalar_one(),
            voted=self._connection.execute(
                select(func.count()).select_from(round_votes).filter_by(**self._own)
            ).scalar_one(),
            least_sure_first=self._round.request["reward_model"] is not None,
            pair=self._blind(self._pair(pair_id)) if pair_id else None,
            last_vote=CastVote(pair_id=last.pair_id, choice=self._choice(last)) if last else None,
        )

    def vote(self, pair_id: str, choice: VoteChoice) -> None:
        earlier = self._vote_on(pair_id)
        if earlier and self._choice(earlier) == choice:
            return
        self._require_open()
        pair, last = self._pair(pair_id), self._last_vote()
        if earlier:
            self._remove(earlier)
        outcome = self._sides(pair_id).get(choice, choice)
        feedback_id = self._add_feedback(pair, outcome) if choice in ("left", "right") else None
        vote = {"pair_id": pair_id, "outcome": outcome, "feedback_id": feedback_id, "created_at": Now()}
        self._connection.execute(insert(round_votes).values(**self._own, **vote, number=last.number + 1 if last else 1))
        self._connection.execute(delete(round_raters).filter_by(**self._own, pair_id=pair_id))
        self._count(pair_id, outcome, 1)

    def undo(self, pair_id: str) -> None:
        if earlier := self._vote_on(pair_id):
            self._require_open()
            self._remove(earlier)
            self._hand(pair_id)

    def _require_open(self) -> None:
        if self._round.status != "open":
            raise Conflict("This round is not open, so its votes cannot change.", code="round_not_open")

    def _pair(self, pair_id: str) -> AnyRow:
        query = select(round_pairs).filter_by(round_id=self._round.id, id=pair_id, status="ready")
        if (pair := self._connection.execute(query).first()) is None:
            raise NotFound("This round has no such pair. Ask for the next one.", code="pair_not_found")
        return pair

    def _vote_on(self, pair_id: str) -> AnyRow | None:
        return self._connection.execute(select(round_votes).filter_by(**self._own, pair_id=pair_id)).first()

    def _last_vote(self) -> AnyRow | None:
        newest_first = select(round_votes).filter_by(**self._own).order_by(round_votes.c.number.desc())
        return self._connection.execute(newest_first.limit(1)).first()

    def _sides(self, pair_id: str) -> dict[str, str]:
        """A coin for each rater and pair, which falls the same way each time, and which no rater can work out."""
        coin = hmac.digest(self._round.secret.encode(), f"{self._rater} {pair_id}".encode(), "sha256")[0] & 1
        return {"left": "model", "right": "baseline"} if coin else {"left": "baseline", "right": "model"}

    def _choice(self, vote: AnyRow) -> VoteChoice:
        if vote.outcome in ("tie", "skip"):
            return vote.outcome
        return "left" if self._sides(vote.pair_id)["left"] == vote.outcome else "right"

    def _pair_in_hand(self) -> str | None:
        pair_id = self._connection.scalar(select(round_raters.c.pair_id).filter_by(**self._own)) or self._most_needed()
        if pair_id:
            self._hand(pair_id)
        return pair_id

    def _hand(self, pair_id: str) -> None:
        self._connection.execute(delete(round_raters).filter_by(**self._own))
        self._connection.execute(insert(round_raters).values(**self._own, pair_id=pair_id, shown_at=Now()))

    def _most_needed(self) -> str | None:
        """The fewest votes; then the fewest who have it before them or have skipped it; then the closest scores."""
        voted = select(round_votes.c.pair_id).filter_by(**self._own)
        recently = and_(round_raters.c.round_id == self._round.id, round_raters.c.shown_at > Now() - _ATTENTION_SECONDS)
        shown = select(round_raters.c.pair_id, func.count().label("raters")).where(recently)
        looking = shown.group_by(round_raters.c.pair_id).subquery()
        pairs = round_pairs.c
        unvoted = (
            select(pairs.id)
            .outerjoin(looking, looking.c.pair_id == pairs.id)
            .where(pairs.round_id == self._round.id, pairs.status == "ready", pairs.id.not_in(voted))
        )
        attention = pairs.skips + func.coalesce(looking.c.raters, 0)
        order = (pairs.votes, attention, func.abs(pairs.score_gap).nulls_last(), pairs.position)
        return self._connection.scalar(unvoted.order_by(*order).limit(1))

    def _blind(self, pair: AnyRow) -> BlindPair:
        row = PromptRow.model_validate(pair.prompt)
        turns = [Message(role="user", content=row.prompt)] if isinstance(row.prompt, str) else row.prompt
        return BlindPair(
            id=pair.id,
            prompt=list(map(_shown, turns)),
            tools=json.dumps(row.tools, ensure_ascii=False, indent=2) if row.tools else None,
            **{place: _shown(Message(**pair.replies[side])) for place, side in self._sides(pair.id).items()},
        )

    def _add_feedback(self, pair: AnyRow, winner: str) -> str:
        request, meta = self._round.request, {"round": self._round.id, "rater": self._rater}
        sides = {"chosen": winner, "rejected": "baseline" if winner == "model" else "model"}
        replies = {part: as_completion([Message(**pair.replies[side])]) for part, side in sides.items()}
        meta |= {f"{part}_model": request[side] for part, side in sides.items()}
        row = PairRow.model_validate(pair.prompt | replies | {"meta": meta})
        return add_row(self._connection, request["collection"], row).id

    def _remove(self, vote: AnyRow) -> None:
        if vote.feedback_id:
            with suppress(NotFound):  # an admin has taken it back already
                remove_row(self._connection, self._round.request["collection"], vote.feedback_id)
        self._connection.execute(delete(round_votes).filter_by(**self._own, pair_id=vote.pair_id))
        self._count(vote.pair_id, vote.outcome, -1)

    def _count(self, pair_id: str, outcome: str, change: int) -> None:
        column = round_pairs.c.skips if outcome == "skip" else round_pairs.c.votes
        self._connection.execute(update(round_pairs).filter_by(id=pair_id).values({column: column + change}))


def _shown(turn: Message) -> ShownTurn:
    text = message_text(turn.model_copy(update={"reasoning_content": None}))
    return ShownTurn(role=turn.role, text=text, reasoning=turn.reasoning_content)
