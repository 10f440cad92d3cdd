"""Alembic's entry point. It runs inside the transaction that `prefloop.jobs.db.upgrade.migrate` opened."""

from alembic import context

from prefloop.jobs.db.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
