import pytest

from tests.support.api import running_api


@pytest.fixture
def api(settings):
    with running_api(settings) as api:
        yield api
