"""Commits, hashes, leftovers and logs in a bucket."""

import hashlib
import json
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from prefloop.errors import Conflict
from prefloop.storage.base import DamagedFile
from prefloop.storage.bucket.objects import PART_BYTES
from tests.support.servers import find_program
from tests.support.storage import FILES, commit, fetched, find, keys, machine, noise, on_disk, streamed, write_folder

pytestmark = pytest.mark.slow

KEY = "datasets/d"
LARGE = noise(PART_BYTES + 1000)


def test_curl_reads_what_the_manual_says_is_there(s3, url, one):
    def get(key):
        address = f"{s3.variables['AWS_ENDPOINT_URL']}/{url.removeprefix('s3://')}/{quote(key)}"
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{s3.key_id}:{s3.secret}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return subprocess.check_output([find_program("curl"), "-sSf", "--noproxy", "*", *signing, address])

    files = {"model/large": LARGE, "small": b"small"}
    commit(one, KEY, files)
    index = json.loads(get(f"{KEY}.index.json"))
    assert (index["format_version"], index["files"].keys()) == (1, files.keys())
    for name, entry in index["files"].items():
        assert get(f"{KEY}/{entry['upload']}/{name}") == files[name]
        assert (entry["size"], entry["sha256"]) == (len(files[name]), hashlib.sha256(files[name]).hexdigest())


def test_of_racing_commits_one_stands_and_both_machines_read_that(one, other):
    """Two, since SeaweedFS makes each further writer of a key wait two seconds more."""
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(commit, [one, other], [KEY] * 2, [{"a": b"%d" % n, f"only.{n}": b""} for n in range(2)]))
    winner = streamed(one, KEY)
    assert winner.keys() == {"a", f"only.{int(winner['a'])}"}
    assert fetched(one, KEY) == fetched(other, KEY) == winner
    assert len(keys(one)) == 3


def test_a_second_commit_spares_the_uploads_that_it_shares_with_the_first(one, other):
    folder = write_folder(one, KEY)
    uploaded = one.upload(folder, {"record.json": folder / "record.json"})
    one.commit(folder, uploaded)
    one.commit(folder, uploaded)
    assert streamed(other, KEY) == FILES
    assert len(keys(one)) == len(FILES) + 1


def test_a_stale_attempt_cannot_overwrite_a_newer_one(one, other):
    def write(storage, attempt):
        storage.write(storage.layout.job_cache("j") / "file", b"%d" % attempt, attempt=attempt)
        return other.read(other.layout.job_cache("j") / "file")

    assert [write(one, 9), write(other, 10), write(one, 9)] == [b"9", b"10", b"10"]
    assert write(one, 0) == b"10"


def test_a_write_that_is_overtaken_on_its_way_changes_nothing(tmp_path, url, other, relay):
    stale, newer = machine(tmp_path / "stale", url), other.layout.job_cache("j") / "file"
    other.write(newer, b"first", attempt=1)
    relay.cut_after(1500, "up", lambda: other.write(newer, b"newer", attempt=2))  # past its HEAD, within its PUT
    stale.write(stale.layout.job_cache("j") / "file", noise(5000), attempt=1)
    assert (relay.faults, other.read(newer)) == (1, b"newer")


@pytest.mark.parametrize("damaged", [b"wholE", b"who", b"", None], ids=["changed", "short", "empty", "missing"])
def test_a_damaged_object_never_reaches_the_cache(one, other, damaged):
    commit(one, KEY, {"a": b"whole"})
    key = find(one, KEY).file("a").key
    one.objects.delete([key]) if damaged is None else one.objects.put(key, damaged)
    with pytest.raises(DamagedFile, match="Restore it"):
        fetched(other, KEY)
    assert on_disk(other.layout.root / KEY) == {}


def test_a_damaged_download_stops_short_of_its_length(one, other):
    commit(one, KEY, {"a": LARGE})
    file, received = find(other, KEY).file("a"), []
    one.objects.put(file.key, b"x" + LARGE[1:])
    with pytest.raises(DamagedFile):
        received.extend(file.content().chunks())
    assert 0 < sum(map(len, received)) < len(LARGE)
    one.objects.put(file.key, LARGE[:100])
    with pytest.raises(DamagedFile, match="cut short"):
        file.content(50, 150).read()


def test_an_index_that_cannot_be_trusted_is_refused_and_its_files_stay(one):
    commit(one, KEY, {"a": b"a"})
    one.upload(one.layout.root / KEY, {"a": one.layout.root / KEY / "a"})
    climbing = json.dumps({"files": {"../../a": {"upload": "u", "size": 1, "sha256": ""}}}).encode()
    cases = dict.fromkeys([b"{", b"[]", b'{"format_version": "1"}', climbing], DamagedFile)
    for index, error in (cases | {b'{"format_version": 2}': Conflict}).items():
        one.objects.put(f"{KEY}.index.json", index)
        with pytest.raises(error):
            find(one, KEY)
        one.remove_leftovers(one.layout.root, 0)
        assert len(keys(one)) == 3


def test_leftovers_go_and_all_else_stays(one):
    commit(one, f"models/upload-{uuid.uuid4().hex}/1")
    one.set_aside(commit(one, "jobs/j/attempt-1/checkpoints/step-1"))
    folder = write_folder(one, KEY)
    share = {"record.json": folder / "record.json"}
    one.commit(folder, one.upload(folder, share))
    kept = keys(one)
    one.upload(folder, share)
    one.upload(one.layout.dataset("never-committed"), share)
    one.remove_leftovers(one.layout.root, 0)
    assert keys(one) == kept
    one.remove(one.layout.job("j"), folder)
    assert {key.split("/")[0] for key in keys(one)} == {"models"}


def test_a_file_too_large_for_the_server_to_copy_is_streamed_and_checked(one, other, monkeypatch):
    monkeypatch.setattr("prefloop.storage.bucket.storage.LARGEST_COPY_BYTES", 100)
    folder = commit(one, KEY, {"model/a": LARGE})
    one.copy(folder, "model", one.layout.model_version("bot", 1), {})
    assert streamed(other, "models/bot/1") == {"a": LARGE}
    one.objects.put(find(one, KEY).file("model/a").key, b"x" + LARGE[1:])
    with pytest.raises(DamagedFile):
        one.copy(folder, "model", one.layout.model_version("bot", 2), {})
    assert other.model_versions("bot") == [1]


def test_copying_a_file_that_is_gone_says_so(one):
    folder = commit(one, KEY, {"model/a": b"a"})
    one.objects.delete([find(one, KEY).file("model/a").key])
    with pytest.raises(FileNotFoundError):
        one.copy(folder, "model", one.layout.model_version("bot", 1), {})


@settings(max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(0, 40), st.integers(0, 40))
@example([8, 8, 1], 8, 8)
@example([7, 1, 0, 17], 7, 2)
def test_a_log_reads_back_from_any_offset(one, other, monkeypatch, appended, start, length):
    monkeypatch.setattr("prefloop.storage.bucket.logs.BLOCK_BYTES", 8)
    job, whole, sent = uuid.uuid4().hex, b"", 0
    log = one.layout.attempt(job, 1).log
    log.parent.mkdir(parents=True)
    for size in appended:
        whole += noise(size, len(whole))
        log.write_bytes(whole)
        sent = one.send_log(log, sent)
        seen = other.open_log(other.layout.attempt(job, 1).log)
        assert sent == seen.size == len(whole)
    start = min(start, sent)
    assert seen.content().read() == whole
    assert seen.content(start, min(start + length, sent)).read() == whole[start : start + length]


def test_a_download_runs_only_a_few_parts_ahead_of_its_reader(tmp_path, url, other, relay, monkeypatch):
    monkeypatch.setattr("prefloop.storage.bucket.objects._RANGE_BYTES", 50_000)
    commit(other, KEY, {"a": LARGE[:1_000_000]})
    chunks = find(machine(tmp_path / "api", url), KEY).file("a").content().chunks()
    relay.cut_after(500_000)
    assert next(chunks) == LARGE[:50_000]
    time.sleep(0.3)
    assert relay.faults == 0
