"""A machine's copies of what is in the bucket."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.storage import FILES, commit, fetched, find, machine, noise, on_disk, write_folder

pytestmark = pytest.mark.slow

HOLDER = """
import sys
from tests.support.storage import find, machine

held = find(machine(*sys.argv[1:]), "datasets/a").fetch()
print("held", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def small(tmp_path, url, one):
    """It has room for two of the datasets a, b, c and d."""
    for name in "abcd":
        commit(one, f"datasets/{name}", {"rows": name.encode() * 1000})
    return machine(tmp_path / "small", url, storage_cache_size=2500)


def use(storage, names):
    """Returns the datasets that are cached afterwards."""
    for name in names:
        assert fetched(storage, f"datasets/{name}") == {"rows": name.encode() * 1000}
    return "".join(sorted(path.name for path in storage.layout.root.glob("datasets/*")))


def test_what_was_used_longest_ago_leaves_first(small):
    assert use(small, "abac") == "ac"
    assert use(small, "d") == "cd"


def test_what_another_process_uses_stays_until_that_dies(tmp_path, url, small):
    command = [sys.executable, "-c", HOLDER, tmp_path / "small", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert use(small, "bcd") == "ad"
        holder.kill()
    assert use(small, "b") == "bd"


def test_a_folder_can_be_held_before_it_is_written_and_may_exceed_the_limit(small, other):
    folder = small.layout.dataset("new")
    with small.working_in(folder):
        write_folder(small, "datasets/new")
        assert use(small, "ab") == "bnew"
        small.commit(folder)
    assert not folder.exists()
    assert fetched(other, "datasets/new") == FILES


def test_what_has_not_been_used_for_a_week_leaves(small):
    use(small, "ab")
    os.utime(small.layout.root / ".locks/datasets+a", (0, 0))
    small.check(writes=False)
    assert use(small, "") == "b"


def test_fetches_that_evict_each_other_all_get_their_files(small):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda names: use(small, names * 4), ["abcd", "dcba", "badc", "cdab"]))
    small.check(writes=False)
    assert len(use(small, "")) <= 2


def test_a_damaged_copy_is_fetched_again_and_a_sound_one_is_not(one, other):
    commit(one, "datasets/d")
    folder = find(other, "datasets/d")
    folder.fetch(lambda name: name.endswith(".json"))
    assert on_disk(folder.path).keys() == {"record.json"}
    folder.fetch()
    (folder.path / "model/weights.bin").write_bytes(bytes(len(FILES["model/weights.bin"])))
    (folder.path / "empty").unlink()
    one.objects.delete([folder.file("record.json").key])
    assert fetched(other, "datasets/d") == FILES


def test_of_those_who_want_one_file_one_downloads_it(tmp_path, url, other, relay):
    files = {"weights": noise(1 << 20)}
    commit(other, "models/bot/1", files)
    storage = machine(tmp_path / "reader", url)
    relay.slow(10e6)
    relay.cut_after(3 << 19)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(fetched, [storage] * 4, ["models/bot/1"] * 4)) == [files] * 4
    assert relay.faults == 0
