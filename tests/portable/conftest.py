import pytest

from prefloop.client import Client


@pytest.fixture
def client(api):
    with Client(api.url) as connected:
        yield connected
