"""Bringing a database up to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from prefloop.errors import Conflict
from prefloop.jobs.db.database import Database

REVISION = "0008"
"""The newest migration. Knowing it here spares every start the import of Alembic."""

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(database: Database) -> None:
    """Safe to call from several processes at once."""
    with database.write() as connection:
        revision = stored_revision(connection)
        if revision and revision > REVISION:
            message = f"The database has schema {revision}, and this release knows up to {REVISION}. Upgrade Prefloop."
            raise Conflict(message, code="newer_format")
        if revision != REVISION:
            _upgrade(connection)


def stored_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))


def _upgrade(connection: Connection) -> None:
    from alembic import command, config

    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
    options = config.Config(attributes={"connection": connection})
    options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(options, "head")
