import pytest

from prefloop.client import Client


@pytest.fixture(autouse=True)
def own_home(settings, monkeypatch):
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))


@pytest.fixture
def client(api):
    with Client(api.url, api.store.settings.reward_url, retries=0) as client:
        yield client
