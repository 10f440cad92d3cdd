"""Reading rounds: what became of their prompts, and what people made of their pairs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, select

from prefloop.errors import NotFound
from prefloop.intervals import win_rate_interval
from prefloop.jobs.db.database import AnyRow, fetch_page
from prefloop.jobs.rounds.tables import round_pairs, round_votes, rounds
from prefloop.jobs.store import Store
from prefloop.spec.records import Page
from prefloop.spec.rounds import PromptCounts, PromptProblem, Round, Share, VoteCounts

_PROBLEMS_SHOWN = 10
_WINS = {"model": 1.0, "tie": 0.5, "baseline": 0.0}
_FACTS = ("id", "position", "line", "status", "score_gap", "model_is_empty", "baseline_is_empty", "error")


def get_round(store: Store, round_id: str) -> Round:
    with store.database.read() as connection:
        return round_record(connection, round_row(connection, round_id))


def list_rounds(store: Store, *, after: str | None = None, limit: int = 50) -> Page[Round]:
    """Newest first."""
    query = select(rounds).order_by(rounds.c.id.desc())
    with store.database.read() as connection:
        rows, has_more = fetch_page(connection, query.where(rounds.c.id < after) if after else query, limit)
        return Page(data=[round_record(connection, row) for row in rows], has_more=has_more)


def round_row(connection: Connection, round_id: str) -> AnyRow:
    row = connection.execute(select(rounds).filter_by(id=round_id)).first()
    if row is None:
        raise NotFound(f"There is no round {round_id[:100]!a}. It may have been deleted.", code="round_not_found")
    return row


def round_record(connection: Connection, row: AnyRow) -> Round:
    pairs = connection.execute(select(*round_pairs.c[_FACTS]).filter_by(round_id=row.id).order_by("line")).all()
    cast = select(round_votes.c.rater, round_votes.c.outcome, round_pairs.c.position, round_pairs.c.score_gap)
    cast = cast.join(round_pairs, round_pairs.c.id == round_votes.c.pair_id)
    votes = connection.execute(cast.where(round_votes.c.round_id == row.id)).all()
    counted = [vote for vote in votes if vote.outcome != "skip"]
    judged = [vote for vote in counted if vote.outcome != "tie" and vote.score_gap is not None]
    outcomes = Counter(vote.outcome for vote in votes)
    return Round(
        **row.request,
        id=row.id,
        status=row.status,
        error=row.error,
        counts=_prompt_counts(pairs, row.dataset_rows),
        problems=[PromptProblem(line=pair.line, message=pair.error) for pair in pairs if pair.error][:_PROBLEMS_SHOWN],
        votes=VoteCounts(
            **{outcome: outcomes[outcome] for outcome in (*_WINS, "skip")},
            raters=len({vote.rater for vote in votes}),
            rated_pairs=len({vote.position for vote in counted}),
        ),
        win_rate=_share(counted, [_WINS[vote.outcome] for vote in counted]),
        agreement=_share(judged, [_agreement(vote) for vote in judged]),
        created_at=row.created_at,
    )


def _prompt_counts(pairs: Sequence[AnyRow], dataset_rows: int) -> PromptCounts:
    statuses = Counter(pair.status for pair in pairs)
    return PromptCounts(
        used=len(pairs),
        unused=dataset_rows - len(pairs),
        pairs=statuses["ready"],
        **{status: statuses[status] for status in ("pending", "equal", "empty", "failed")},
        empty_model=sum(pair.model_is_empty for pair in pairs),
        empty_baseline=sum(pair.baseline_is_empty for pair in pairs),
        unscored=sum(pair.status == "ready" and pair.error is not None for pair in pairs),
    )


def _agreement(vote: AnyRow) -> float:
    return 0.5 if vote.score_gap == 0 else float((vote.score_gap > 0) == (vote.outcome == "model"))


def _share(votes: Sequence[AnyRow], outcomes: list[float]) -> Share | None:
    if not votes:
        return None
    interval = win_rate_interval(np.array(outcomes), np.array([vote.position for vote in votes]))
    return Share(value=sum(outcomes) / len(outcomes), low=interval.low, high=interval.high, votes=len(votes))
