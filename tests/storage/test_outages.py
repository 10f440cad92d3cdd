"""A bucket that goes away: a server reports it, and a trainer waits."""

import threading
import time
from contextlib import suppress

import pytest

from prefloop.storage.base import StorageUnavailable
from prefloop.storage.bucket.objects import PART_BYTES
from tests.support.servers import wait_until
from tests.support.storage import FILES, commit, fetched, find, keys, machine, noise, on_disk, streamed

pytestmark = pytest.mark.slow

KEY = "datasets/d"
LARGE = {"large": noise(PART_BYTES + 1000)}


@pytest.fixture(autouse=True)
def brief_time_limits(monkeypatch):
    monkeypatch.setattr("prefloop.storage.bucket.connection._QUICK", (1, 0))
    monkeypatch.setattr("prefloop.storage.bucket.connection._BULK", (30, 0))


def outage(relay):
    relay.refuse()
    threading.Timer(0.2, relay.mend).start()


def test_an_outage_is_never_taken_for_absence(tmp_path, url, other, relay):
    commit(other, "models/redirect/1")
    relay.refuse()
    for method in ("find", "exists", "committed", "subfolders", "has_any", "read", "sizes", "open_log"):
        storage = machine(tmp_path / method, url)
        with pytest.raises(StorageUnavailable, match="no connection"):
            getattr(storage, method)(storage.layout.model_version("redirect", 1))
    storage.remove(storage.layout.model("redirect"))
    assert streamed(other, "models/redirect/1") == FILES


def test_only_the_first_request_waits_for_a_black_hole(tmp_path, url, relay):
    storage = machine(tmp_path / "api", url)
    relay.black_hole()
    with pytest.raises(StorageUnavailable, match="does not answer in time"):
        storage.exists(storage.layout.root / KEY)
    relay.mend()
    with pytest.raises(StorageUnavailable):  # it would have been answered, had it been sent
        storage.exists(storage.layout.root / KEY)

    def is_back():
        with suppress(StorageUnavailable):
            return not storage.exists(storage.layout.root / KEY)

    wait_until(is_back)


def test_a_transfer_that_is_cut_is_reported_and_leaves_nothing(tmp_path, url, other, relay):
    relay.cut_after(1 << 20, "up", relay.refuse)
    with pytest.raises(StorageUnavailable):
        commit(machine(tmp_path / "writer", url), KEY, LARGE)
    assert keys(other) == []
    commit(other, KEY, LARGE)
    relay.mend()
    relay.cut_after(1 << 20, "down", relay.refuse)
    reader = machine(tmp_path / "reader", url)
    with pytest.raises(StorageUnavailable):
        fetched(reader, KEY)
    assert on_disk(reader.layout.root / KEY) == {}


def test_a_trainer_waits_out_outages_in_mid_transfer(tmp_path, url, relay):
    relay.cut_after(1 << 20, "up", lambda: outage(relay))
    commit(machine(tmp_path / "writer", url, 60), KEY, LARGE)
    relay.cut_after(1 << 20, "down", lambda: outage(relay))
    assert fetched(machine(tmp_path / "reader", url, 60), KEY) == LARGE
    assert relay.faults == 2


def test_a_trainer_gives_up_after_its_time(tmp_path, url, relay):
    relay.refuse()
    began = time.monotonic()
    with pytest.raises(StorageUnavailable):
        find(machine(tmp_path / "trainer", url, 0.4), KEY)
    assert time.monotonic() - began >= 0.4


def test_a_commit_whose_answer_is_lost_keeps_its_files(tmp_path, url, other, relay):
    relay.lose_answer(rb"PUT \S+index\.json")
    commit(machine(tmp_path / "trainer", url, 60), KEY)
    assert relay.faults == 1
    assert streamed(other, KEY) == FILES


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(5, "Input/output error"), FileNotFoundError(2, "Gone")])
def test_what_is_raised_within_an_upload_comes_through_as_itself(one, error):
    pulses = iter(range(3, -1, -1))

    def pulse():
        if not next(pulses):
            raise error

    with pytest.raises(type(error)) as raised:
        commit(one, KEY, LARGE, pulse=pulse)
    assert raised.value is error
    assert keys(one) == []
