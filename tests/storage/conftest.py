import pytest

from tests.support.relay import Relay
from tests.support.storage import machine


@pytest.fixture
def url(bucket_url):
    return bucket_url


@pytest.fixture
def one(tmp_path, url):
    return machine(tmp_path / "one", url)


@pytest.fixture
def other(tmp_path, url):
    """Another machine. Without a bucket, it mounts the same home."""
    return machine(tmp_path / ("one" if url == "home" else "other"), url)


@pytest.fixture
def relay(s3, bucket_url, other, monkeypatch):
    """Machines that are made after this reach the bucket through it. `other` does not."""
    with Relay(s3.host, s3.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield relay
