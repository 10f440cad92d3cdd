"""The schema. Times are seconds since 1970 on the database's clock. A change here needs a migration.

Feedback and rounds add their tables to `metadata` in their own folders.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and both databases refuse a lone surrogate."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


Document = JSON(none_as_null=True)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _job_id(*, primary_key: bool = True) -> Column[str]:
    return Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False)


datasets = Table(
    "datasets",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("report", Document, nullable=False),
    Column("key_digest", AnyText),
    Column("created_at", Double, nullable=False),
    Index(None, "key_digest", unique=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("kind", AnyText, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("status", AnyText, nullable=False),
    Column("spec", Document, nullable=False),
    Column("pins", Document),
    Column("priority", Integer, nullable=False, default=0),
    Column("devices", Integer, nullable=False, default=1),
    Column("nodes", Integer, nullable=False, server_default="1"),
    # Digests of the Idempotency-Key, and of the spec as it was submitted with that key.
    Column("key_digest", AnyText),
    Column("spec_digest", AnyText),
    Column("attempt", Integer, nullable=False, default=0),
    Column("retries", Integer, nullable=False, default=0),
    # Node 0's lease. A cancelled job keeps it while its trainer saves a last checkpoint.
    Column("worker_id", AnyText),
    Column("lease_expires_at", Double),
    Column("cancel_requested_at", Double),
    Column("woken_at", Double),
    # No worker takes the job before this.
    Column("retry_at", Double),
    Column("token_budget", Integer),
    Column("run_seconds", Double, nullable=False, default=0),
    Column("stored_reports", BigInteger, nullable=False, default=0),
    Column("last_event", BigInteger, nullable=False, default=0),
    Column("progress", Document),
    # Set once training is over, so that a later attempt only has to publish.
    Column("trained", Document),
    Column("error", Document),
    Column("result", Document),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Index(None, "key_digest", unique=True),
    Index(None, "status", "id"),
    Index(None, "kind", "id"),
    Index(None, "name", "id"),
    Index(None, "worker_id"),
)

# The leases of an attempt's further nodes. A worker is busy for as long as it has a row, which only it or time removes.
nodes = Table(
    "nodes",
    metadata,
    Column("worker_id", AnyText, primary_key=True),
    _job_id(primary_key=False),
    Column("attempt", Integer, nullable=False),
    Column("node", Integer, nullable=False),
    Column("host", AnyText, nullable=False),
    Column("lease_expires_at", Double, nullable=False),
    # From node 0: what to run, and later that training is over.
    Column("launch", Document),
    Column("dismissed", Boolean, nullable=False, default=False),
    # To node 0: that this worker is shutting down, and how its trainer ended badly.
    Column("stopping", Boolean, nullable=False, default=False),
    Column("ending", Document),
    Index(None, "job_id"),
)

# What a job depends on. `kind` is job, dataset or model.
needs = Table(
    "needs",
    metadata,
    _job_id(),
    Column("kind", AnyText, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Index(None, "kind", "name"),
)

events = Table(
    "events",
    metadata,
    _job_id(),
    Column("id", BigInteger, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("level", AnyText, nullable=False),
    Column("code", AnyText, nullable=False),
    Column("message", AnyText, nullable=False),
    Column("data", Document, nullable=False),
    Column("created_at", Double, nullable=False),
)

# Events that wait to be sent. Each is a copy, with no foreign key, so that it outlives a job that is deleted.
notifications = Table(
    "notifications",
    metadata,
    Column("job_id", AnyText, primary_key=True),
    Column("event_id", BigInteger, primary_key=True),
    Column("webhook_id", AnyText, nullable=False),
    Column("url", AnyText, nullable=False),
    Column("job_name", AnyText, nullable=False),
    Column("job_kind", AnyText, nullable=False),
    Column("event", Document, nullable=False),
    Column("tries", Integer, nullable=False),
    # No sender takes it before this: the end of a pause, or of another sender's claim.
    Column("due_at", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Index(None, "due_at"),
)

metric_series = Table(
    "metric_series",
    metadata,
    Column("id", Integer, primary_key=True),
    _job_id(primary_key=False),
    Column("name", AnyText, nullable=False),
    Column("points", BigInteger, nullable=False),
    Column("last_step", BigInteger, nullable=False),
    Index(None, "job_id", "name", unique=True),
)

# `position` counts a series' points from 0, so that thinning reads only the points that it returns.
metric_points = Table(
    "metric_points",
    metadata,
    Column("series_id", Integer, ForeignKey("metric_series.id", ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("step", BigInteger, nullable=False),
    Column("value", Double, nullable=False),
    sqlite_with_rowid=False,
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _job_id(),
    Column("step", BigInteger, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("best_step", BigInteger),
    Column("created_at", Double, nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    _job_id(),
    Column("name", AnyText, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
)

# `status` goes reserved, published, deleted. A row outlives its version and its job, so no number is used twice.
model_versions = Table(
    "model_versions",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("status", AnyText, nullable=False),
    Column("job_id", AnyText, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("kind", AnyText, nullable=False),
    Column("weights", AnyText, nullable=False),
    Column("base", AnyText, nullable=False),
    Column("metrics", Document, nullable=False),
    Column("lineage", Document, nullable=False),
    Column("push_status", AnyText),
    Column("push_repo", AnyText),
    Column("push_private", Boolean),
    Column("push_merged", Boolean),
    Column("push_worker_id", AnyText),
    Column("push_url", AnyText),
    Column("push_error", AnyText),
    Column("created_at", Double, nullable=False),
    Index(None, "job_id"),
    Index(None, "status"),
    Index(None, "push_status"),
)

# `is_written` is false until the model's alias file agrees. Until then a removed alias keeps a row, with no version.
aliases = Table(
    "aliases",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("alias", AnyText, primary_key=True),
    Column("version", Integer),
    Column("is_written", Boolean, nullable=False),
    Index(None, "is_written"),
)

# Only ever added to.
alias_moves = Table(
    "alias_moves",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("alias", AnyText, nullable=False),
    Column("version", Integer),
    Column("previous", Integer),
    Column("cause", AnyText, nullable=False),
    Column("reason", AnyText),
    Column("job_id", AnyText),
    Column("created_at", Double, nullable=False),
    Index(None, "name", "alias", "id"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("host", AnyText, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("devices", Document, nullable=False),
    Column("stopping", Boolean, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
)

# One row: when any reconciler last ran. A long gap means that nobody could have renewed a lease.
reconciler = Table(
    "reconciler",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ran_at", Double, nullable=False),
)
