from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from prefloop.errors import Conflict, InvalidInput, Unavailable
from prefloop.jobs.db.tables import metadata
from prefloop.jobs.db.upgrade import REVISION, stored_revision
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from tests.support.servers import free_port


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


def test_services_that_start_together_migrate_to_the_tables_in_the_code(job_settings):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store.open, [job_settings] * 4))
    with stores[0].database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert stored_revision(connection) == REVISION
    for store in stores:
        store.close()


def test_a_database_from_a_later_release_is_refused(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Conflict, match="Upgrade Prefloop"):
        Store.open(store.settings)


def test_a_database_that_is_down_is_reported_without_its_password(tmp_path):
    settings = JobSettings(home=tmp_path, database_url=f"postgres://me:hunter2@127.0.0.1:{free_port()}/jobs")
    with pytest.raises(Unavailable, match="database is not available") as caught:
        Store.open(settings, wait_seconds=0)
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("setting", ["database_url", "broker_url"])
def test_an_unknown_kind_of_url_names_its_setting(tmp_path, setting):
    with pytest.raises(InvalidInput, match=f"PREFLOOP_{setting.upper()}"):
        Store(JobSettings(home=tmp_path, **{setting: "mysql://host/jobs"}))


def test_a_full_sqlite_disk_gives_up_the_spare_room(tmp_path):
    store = Store.open(JobSettings(home=tmp_path))
    store.database.keep_spare_room()
    (spare,) = tmp_path.glob("*-spare")
    with pytest.raises(Unavailable, match="full"), store.database.write() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        connection.exec_driver_sql("CREATE TABLE filler AS SELECT zeroblob(1000000)")
    assert not spare.exists()
