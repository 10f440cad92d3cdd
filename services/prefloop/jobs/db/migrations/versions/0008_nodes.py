"""Jobs on several nodes."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("nodes", sa.Integer, nullable=False, server_default="1"))
    op.create_table(
        "nodes",
        sa.Column("worker_id", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("node", sa.Integer, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("lease_expires_at", sa.Double, nullable=False),
        sa.Column("launch", sa.JSON),
        sa.Column("dismissed", sa.Boolean, nullable=False),
        sa.Column("stopping", sa.Boolean, nullable=False),
        sa.Column("ending", sa.JSON),
        sa.PrimaryKeyConstraint("worker_id", name="pk_nodes"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_nodes_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_nodes_job_id", "nodes", ["job_id"])
