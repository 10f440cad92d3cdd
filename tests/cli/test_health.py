import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import update

from prefloop.errors import Unavailable
from prefloop.jobs.db.tables import workers
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.jobs.workers import report_in, sign_off
from prefloop.serving.access import Role
from prefloop.serving.app import base_app
from prefloop.serving.settings import ServerSettings
from tests.support.databases import with_migrated_database
from tests.support.jobs import worker
from tests.support.reward_server import running_app
from tests.support.scripted_server import ScriptedServer

HERE = replace(worker(), host=socket.gethostname())


@pytest.fixture
def store(settings):
    with closing(Store(with_migrated_database(JobSettings(**dict(settings))))) as store:
        yield store


@pytest.fixture
def closed_port():
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        yield nobody.getsockname()[1]


def failure(outcome):
    assert outcome.status == 1
    return outcome.err


@pytest.mark.parametrize("service", ["api", "reward-server"])
def test_a_server_is_healthy_while_it_is_ready_without_a_key_or_a_proxy(
    prefloop, settings, monkeypatch, closed_port, service
):
    causes = []

    def check_ready():
        if causes:
            raise Unavailable(causes.pop())

    locked = ServerSettings(home=settings.home, api_key="k" * 32)
    app = base_app(locked, title="Test", required_role=lambda *_: Role.ADMIN, check_ready=check_ready)
    with running_app(app) as url:
        causes.append("The model is loading.")
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{closed_port}")
        command = ("health", service, "--port", url.rpartition(":")[2])
        assert "not ready. The model is loading." in failure(prefloop(*command))
        assert prefloop(*command).status == 0


def test_a_port_that_is_closed_or_another_programs_is_unhealthy(prefloop, closed_port):
    assert f"127.0.0.1:{closed_port} (Connection refused)" in failure(prefloop("health", "api", "--port", closed_port))
    with ScriptedServer() as other:
        assert "answered 501" in failure(prefloop("health", "api", "--port", other.server_port))


def test_a_worker_is_healthy_for_one_lease_after_each_report_from_this_host(prefloop, store, monkeypatch):
    report_in(store, replace(HERE, id="worker_2", host="elsewhere"))
    assert f"No worker on {HERE.host}" in failure(prefloop("health", "worker"))

    report_in(store, HERE)
    with store.database.write() as connection:
        connection.execute(update(workers).values(seen_at=workers.c.seen_at - 100))
    assert "a lease is 30 s" in failure(prefloop("health", "worker"))

    restarted = replace(HERE, id="worker_3")
    report_in(store, restarted, stopping=True)
    assert prefloop("health", "worker").status == 0

    sign_off(store, restarted.id)
    assert prefloop("health", "worker").status == 1
    monkeypatch.setenv("PREFLOOP_LEASE_SECONDS", "1000")
    assert prefloop("health", "worker").status == 0


def test_the_check_creates_no_home_and_no_table(prefloop, settings):
    assert "No worker" in failure(prefloop("health", "worker"))
    assert not settings.home.exists()
    settings.home.mkdir()
    (settings.home / "prefloop.db").touch()
    assert "No worker" in failure(prefloop("health", "worker"))


def test_a_database_that_is_down_is_the_cause_and_no_large_library_is_loaded(closed_port, settings, monkeypatch):
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))
    monkeypatch.setenv("PREFLOOP_DATABASE_URL", f"postgresql://prefloop:hidden@127.0.0.1:{closed_port}/prefloop")
    program = "import atexit, sys, prefloop.cli.main as cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    done = subprocess.run([sys.executable, "-c", program, "health", "worker"], capture_output=True, text=True)
    assert done.returncode == 1 and "The database is not available" in done.stderr and "hidden" not in done.stderr
    loaded = set(done.stdout.split())
    assert "sqlalchemy" in loaded and not loaded & {"torch", "transformers", "celery", "alembic", "fastapi"}
