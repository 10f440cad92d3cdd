from contextlib import ExitStack

import pytest

from tests.releases.support.release import DATABASES, RELEASES
from tests.releases.support.services import running_services
from tests.support.servers import Postgres


@pytest.fixture(scope="module", params=RELEASES, ids=str)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    return request.param


@pytest.fixture(scope="module")
def services(release, database, tmp_path_factory):
    """Today's servers on a copy of the release's home."""
    with ExitStack() as opened:
        url = opened.enter_context(Postgres()).create_database() if database == "postgresql" else None
        folder = tmp_path_factory.mktemp(str(release))
        release.restore(folder, url)
        yield opened.enter_context(running_services(folder, url))
