from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import text

from prefloop.errors import Conflict, InvalidInput, Unavailable
from prefloop.jobs.db.tables import metadata
from prefloop.jobs.db.upgrade import MIGRATIONS, REVISION, stored_revision
from prefloop.jobs.feedback import tables as feedback_tables
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.rounds import tables as round_tables
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.spec.records import JobResult
from tests.support.jobs import submit
from tests.support.servers import free_port


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


def test_services_that_start_together_migrate_to_the_tables_in_the_code(job_settings):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store.open, [job_settings] * 4))
    assert metadata is feedback_tables.metadata is round_tables.metadata
    with stores[0].database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert stored_revision(connection) == REVISION
    for store in stores:
        store.close()


def test_a_result_that_release_1_cleared_is_brought_back(job_settings):
    store = Store.open(job_settings)
    further, other = submit(store).id, submit(store).id
    with store.database.write() as connection:
        for version in ("rm@1", "rm@2"):
            add_event(connection, further, "succeeded", "Done.", data={"model": version, "metrics": {"steps": 2}})
        connection.execute(text("ALTER TABLE jobs DROP COLUMN retry_at"))
        connection.execute(text("UPDATE alembic_version SET version_num = '0002'"))
        options = Config(attributes={"connection": connection})
        options.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(options, "0003")
    assert get_job(store, further).result == JobResult(model="rm@2", metrics={"steps": 2})
    assert get_job(store, other).result is None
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
