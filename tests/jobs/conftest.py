import pytest

from prefloop.jobs.db.tables import metadata
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from tests.support.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def postgres_url(postgres):
    """One database for a module, since creating and migrating it takes longer than a test."""
    return postgres.create_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def job_settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return JobSettings(home=tmp_path / "home", database_url=url)


@pytest.fixture
def store(job_settings):
    store = Store.open(job_settings)
    yield store
    with store.database.write() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    store.close()
