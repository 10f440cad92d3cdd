"""Feedback collections."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "feedback_collections",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("last_line", sa.BigInteger(), nullable=False),
        sa.Column("row_count", sa.BigInteger(), nullable=False),
        sa.Column("desirable", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_feedback_collections"),
    )
    op.create_table(
        "feedback_rows",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("collection", sa.Text(), nullable=False),
        sa.Column("line", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.Text(), nullable=True),
        sa.Column("label", sa.Boolean(), nullable=True),
        sa.Column("key_digest", sa.Text(), nullable=True),
        sa.Column("row_digest", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["collection"], ["feedback_collections.name"], name="fk_feedback_rows_collection"),
        sa.PrimaryKeyConstraint("id", name="pk_feedback_rows"),
    )
    op.create_index("ix_feedback_rows_collection_line", "feedback_rows", ["collection", "line"], unique=True)
    op.create_index(
        "ix_feedback_rows_collection_key_digest", "feedback_rows", ["collection", "key_digest"], unique=True
    )
