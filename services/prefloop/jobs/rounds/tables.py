"""The tables of rating rounds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table

from prefloop.jobs.db.tables import AnyText, Document, metadata


def _round_id(*, primary_key: bool = True) -> Column[str]:
    target = ForeignKey("rounds.id", ondelete="CASCADE")
    return Column("round_id", AnyText, target, primary_key=primary_key, nullable=False)


rounds = Table(
    "rounds",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("status", AnyText, nullable=False),
    # With its models pinned.
    Column("request", Document, nullable=False),
    Column("dataset_rows", BigInteger, nullable=False),
    # Decides the sides, and is never served.
    Column("secret", AnyText, nullable=False),
    Column("error", AnyText),
    # No API process samples for the round before this: another one is at it, or the reward server is down.
    Column("busy_until", Double, nullable=False),
    Column("key_digest", AnyText),
    Column("request_digest", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
    Index(None, "key_digest", unique=True),
    Index(None, "status"),
)

# One row for each prompt. `status` goes from pending to ready, equal, empty or failed. `position` is a random order.
round_pairs = Table(
    "round_pairs",
    metadata,
    Column("id", AnyText, primary_key=True),
    _round_id(primary_key=False),
    Column("position", Integer, nullable=False),
    Column("line", BigInteger, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("votes", Integer, nullable=False, default=0),
    Column("skips", Integer, nullable=False, default=0),
    # The model's score less the baseline's.
    Column("score_gap", Double),
    Column("model_is_empty", Boolean, nullable=False, default=False),
    Column("baseline_is_empty", Boolean, nullable=False, default=False),
    Column("error", AnyText),
    # The long ones come last, where SQLite need not read past them.
    Column("prompt", Document, nullable=False),
    Column("replies", Document),
    Index(None, "round_id", "status", "position"),
)

# `outcome` is model, baseline, tie or skip. `number` counts one rater's votes, for undo.
round_votes = Table(
    "round_votes",
    metadata,
    _round_id(),
    Column("rater", AnyText, primary_key=True),
    Column("pair_id", AnyText, primary_key=True),
    Column("number", Integer, nullable=False),
    Column("outcome", AnyText, nullable=False),
    Column("feedback_id", AnyText),
    Column("created_at", Double, nullable=False),
)

# The pair that each rater has before them.
round_raters = Table(
    "round_raters",
    metadata,
    _round_id(),
    Column("rater", AnyText, primary_key=True),
    Column("pair_id", AnyText, nullable=False),
    Column("shown_at", Double, nullable=False),
)
