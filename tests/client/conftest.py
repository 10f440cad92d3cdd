import pytest

from prefloop.client import Client
from tests.support.api import running_api


@pytest.fixture(autouse=True)
def own_home(settings, monkeypatch):
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))


@pytest.fixture
def api(settings):
    with running_api(settings) as api:
        yield api


@pytest.fixture
def client(api):
    with Client(api.url, api.store.settings.reward_url, retries=0) as client:
        yield client
