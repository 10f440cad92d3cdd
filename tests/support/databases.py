"""An empty SQLite database for a new home, without the wait for its migrations."""

import tempfile
from functools import cache
from pathlib import Path

from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store

_FILE = "prefloop.db"


def with_migrated_database(settings):
    """A home that exists may be under test as it is, and is left alone."""
    if not settings.database_url and not settings.home.exists():
        settings.home.mkdir(parents=True)
        (settings.home / _FILE).write_bytes(_migrated())
    return settings


@cache
def _migrated():
    with tempfile.TemporaryDirectory() as home:
        Store.open(JobSettings(home=home)).close()
        return Path(home, _FILE).read_bytes()
