"""What the services rely on, in a folder and in a bucket alike. `one` writes, and `other` reads."""

import subprocess
import sys

import pytest

from tests.support.storage import FILES, commit, fetched, find, noise, on_disk, streamed, write_files, write_folder

STEP = "jobs/j/attempt-1/checkpoints/step-1"

KILLED_WRITER = f"""
import os, sys
from prefloop.files import staged_folder
from tests.support.storage import machine, write_files

storage = machine(*sys.argv[1:])
folder, pulses = storage.layout.root / {STEP!r}, iter(range(14, -1, -1))
with staged_folder(folder) as staging:
    write_files(staging, {{"a.json": b"whole", "large": bytes(20 << 20)}})
    if sys.argv[2] == "home":
        os.kill(os.getpid(), 9)
storage.commit(folder, pulse=lambda: next(pulses) or os.kill(os.getpid(), 9))
"""


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def url(request):
    return request.getfixturevalue("bucket_url") if request.param == "bucket" else "home"


def test_a_committed_folder_is_read_whole_elsewhere(one, other):
    one.check(writes=True)
    commit(one, STEP)
    assert streamed(other, STEP) == fetched(other, STEP) == FILES
    folder = find(other, STEP)
    assert (folder.has("model/weights.bin"), folder.has("model"), folder.is_deleted()) == (True, False, False)
    weights = folder.file("model/weights.bin")
    assert (weights.size, weights.content(250, 260).read()) == (10240, FILES["model/weights.bin"][250:260])
    assert weights.content(7, 7).read() == b""


def test_what_is_not_there(one):
    commit(one, STEP)
    path = one.layout.root / "jobs/j/attempt-2"
    for ask in (one.find, one.read, one.open_log, lambda _: find(one, STEP).file("absent")):
        with pytest.raises(FileNotFoundError):
            ask(path)
    assert (one.exists(path), one.has_any(path), one.has_any(path.parent)) == (False, False, True)
    assert (one.committed(path), one.subfolders(path), one.sizes(path), one.model_versions("m")) == ([], [], {}, [])


def test_listings_keep_folders_files_and_like_names_apart(one, other):
    for key in ("models/bot/10", "models/bot/2", "models/bot-2/1"):
        commit(one, key, {"a": b"a"})
    one.write(one.layout.aliases("bot"), b"{}")
    assert other.model_versions("bot") == [2, 10]
    assert sorted(other.committed(other.layout.model("bot"))) == ["10", "2"]
    assert sorted(other.subfolders(other.layout.models)) == ["bot", "bot-2"]
    one.remove(one.layout.model("bot"), one.layout.model("never"))
    assert (other.model_versions("bot"), other.model_versions("bot-2")) == ([], [1])


def test_nodes_store_one_folder_between_them(one, other, url):
    share = other.layout.root / ("jobs/j/share" if url != "home" else STEP)
    folder = write_folder(one, STEP, {"state/0": b"first"})
    write_files(share, {"state/1": b"second"})
    one.commit(folder, other.upload(other.layout.root / STEP, {"state/1": share / "state/1"}))
    assert fetched(other, STEP) == fetched(one, STEP) == {"state/0": b"first", "state/1": b"second"}


def test_a_version_is_copied_once_and_outlives_its_checkpoint(one, other):
    checkpoint, version = commit(one, STEP), one.layout.model_version("bot", 1)
    with pytest.raises(FileNotFoundError):
        one.copy(checkpoint, "absent", version, {"card": b"new"})
    one.copy(checkpoint, "model", version, {"card": b"new", "é %41+#.txt": b"replaced"})
    one.copy(checkpoint, "model", version, {"card": b"late"})
    assert streamed(other, STEP) == FILES
    found = find(other, STEP)
    one.remove(checkpoint)
    assert found.is_deleted()
    expected = {"weights.bin": FILES["model/weights.bin"], "card": b"new", "é %41+#.txt": b"replaced"}
    assert fetched(other, "models/bot/1") == expected


def test_a_withdrawn_folder_comes_back_unless_the_block_ends_well(one, other):
    folder, seen = commit(one, "datasets/d"), other.layout.dataset("d")
    with pytest.raises(ZeroDivisionError), one.withdrawing(folder, has_files=True) as hide:
        hide()
        assert not other.exists(seen)
        raise ZeroDivisionError
    assert streamed(other, "datasets/d") == FILES
    with one.withdrawing(folder, has_files=True) as hide:
        hide()
    assert not other.exists(seen)
    assert on_disk(folder.parent) == {}


def test_a_folder_that_is_set_aside_is_no_longer_listed(one, other):
    one.set_aside(commit(one, STEP))
    assert not other.exists(other.layout.root / STEP)
    assert other.committed((other.layout.root / STEP).parent) == []


def test_single_files_and_logs(one, other):
    own, seen = one.layout.attempt("j", 1), other.layout.attempt("j", 1)
    for content in (b"first", b"", noise(1_200_000)):
        one.write(own.path / "file", content)
        assert other.read(seen.path / "file") == content
    write_files(own.path, {"artifacts/plot.png": b"plot", "trainer.log": b"one\n"})
    one.send_file(own.artifacts / "plot.png")
    assert (other.sizes(seen.artifacts), other.read(seen.artifacts / "plot.png")) == ({"plot.png": 4}, b"plot")
    sent = one.send_log(own.log, 0)
    early = other.open_log(seen.log)
    with own.log.open("ab") as log:
        log.write(b"two\n")
    one.send_log(own.log, sent)
    assert (early.content().read(), other.open_log(seen.log).content(2).read()) == (b"one\n", b"e\ntwo\n")


def test_a_killed_writer_leaves_nothing_to_read_and_then_nothing_at_all(tmp_path, url, one, other):
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "one", url])
    assert writer.returncode == -9
    folder = other.layout.root / STEP
    assert (other.exists(folder), other.committed(folder.parent)) == (False, [])

    def left():
        return on_disk(folder.parent) if url == "home" else other.objects.under("jobs")

    other.remove_leftovers(other.layout.root)
    assert left(), "A writer this young may be alive."
    other.remove_leftovers(other.layout.root, 0)
    assert not left()
