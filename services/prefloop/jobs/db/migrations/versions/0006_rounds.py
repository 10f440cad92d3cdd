"""Rating rounds, their pairs, their votes, and the pair that each rater has before them."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _round_id(table: str, *, primary_key: bool = True) -> sa.Column[str]:
    target = sa.ForeignKey("rounds.id", ondelete="CASCADE", name=f"fk_{table}_round_id")
    return sa.Column("round_id", sa.Text, target, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    _create_rounds()
    _create_pairs()
    op.create_table(
        "round_votes",
        _round_id("round_votes"),
        sa.Column("rater", sa.Text, primary_key=True),
        sa.Column("pair_id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("feedback_id", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "round_raters",
        _round_id("round_raters"),
        sa.Column("rater", sa.Text, primary_key=True),
        sa.Column("pair_id", sa.Text, nullable=False),
        sa.Column("shown_at", sa.Double, nullable=False),
    )


def _create_rounds() -> None:
    op.create_table(
        "rounds",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("dataset_rows", sa.BigInteger, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("busy_until", sa.Double, nullable=False),
        sa.Column("key_digest", sa.Text),
        sa.Column("request_digest", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_index("ix_rounds_key_digest", "rounds", ["key_digest"], unique=True)
    op.create_index("ix_rounds_status", "rounds", ["status"])


def _create_pairs() -> None:
    op.create_table(
        "round_pairs",
        sa.Column("id", sa.Text, primary_key=True),
        _round_id("round_pairs", primary_key=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("line", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("votes", sa.Integer, nullable=False),
        sa.Column("skips", sa.Integer, nullable=False),
        sa.Column("score_gap", sa.Double),
        sa.Column("model_is_empty", sa.Boolean, nullable=False),
        sa.Column("baseline_is_empty", sa.Boolean, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("prompt", sa.JSON, nullable=False),
        sa.Column("replies", sa.JSON),
    )
    op.create_index("ix_round_pairs_round_id_status_position", "round_pairs", ["round_id", "status", "position"])
