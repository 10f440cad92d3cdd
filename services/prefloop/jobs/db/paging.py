"""Cutting a query into pages."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select

from prefloop.jobs.db.database import AnyRow


def fetch_page(connection: Connection, query: Select[*tuple[Any, ...]], limit: int) -> tuple[Sequence[AnyRow], bool]:
    """Up to `limit` rows, and whether more follow."""
    rows = connection.execute(query.limit(limit + 1)).all()
    return rows[:limit], len(rows) > limit
