"""The tables of feedback."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Table

from prefloop.jobs.db.tables import AnyText, metadata

# A deleted collection stays, without a kind, so that a line of an old snapshot never comes to mean another row.
feedback_collections = Table(
    "feedback_collections",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("kind", AnyText),
    Column("last_line", BigInteger, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("desirable", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)

# `content` is the row as a line of a dataset. One that is taken back loses it, and stays so that a retry adds nothing.
feedback_rows = Table(
    "feedback_rows",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("collection", AnyText, ForeignKey("feedback_collections.name"), nullable=False),
    Column("line", BigInteger, nullable=False),
    Column("content", AnyText),
    Column("label", Boolean),
    # Digests of the Idempotency-Key, and of that key together with the row.
    Column("key_digest", AnyText),
    Column("row_digest", AnyText),
    Column("created_at", Double, nullable=False),
    Index(None, "collection", "line", unique=True),
    Index(None, "collection", "key_digest", unique=True),
)
