"""`prefloop storage copy`."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from prefloop.cli.main import main
from prefloop.settings import Settings
from prefloop.storage.aliases import read_aliases, write_aliases
from tests.releases.support.answers import TOPICS, ask, differences, read_answers
from tests.releases.support.release import RELEASES
from tests.support.api import running_api
from tests.support.storage import commit, find, keys, machine, on_disk, streamed, write_files

pytestmark = pytest.mark.slow

ATTEMPT = "jobs/j/attempt-1"
COPIED = {
    "datasets/d/rows.jsonl": b"rows",
    "models/bot/1/weights": b"one",
    "models/bot/2/weights": b"two",
    "models/bot/aliases.json": b'{"versions": {"prod": 1}}',
    f"{ATTEMPT}/trainer.log": b"step 1\n",
    f"{ATTEMPT}/node-1.log": b"",
    f"{ATTEMPT}/artifacts/plot.png": b"plot",
    f"{ATTEMPT}/checkpoints/step-1/model/weights": b"weights",
    f"{ATTEMPT}/checkpoints/step-1/state": b"state",
    "jobs/j/cache/hub-data.train/rows.jsonl": b"hub",
    "jobs/j/cache/converted-data.train/rows.jsonl": b"converted",
    "jobs/j/cache/held-out.json": b"{}",
    "jobs/j/cache/reference-a.bin": b"reference",
}
SKIPPED = [
    "jobs/j/cache/tokens-a/ids.bin",
    "datasets/.staging-a/rows.jsonl",
    "models/.deleted-a/1/weights",
    f"{ATTEMPT}/wandb/run",
    f"{ATTEMPT}/vllm/weights",
    f"{ATTEMPT}/checkpoints/bad-step-2/state",
    "notes.txt",
]


@pytest.fixture
def artifacts(tmp_path):
    write_files(tmp_path / "home/artifacts", COPIED | dict.fromkeys(SKIPPED, b"skipped"))
    return tmp_path / "home/artifacts"


@pytest.fixture
def copy(tmp_path, url, capsys):
    def run(*flags, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["storage", "copy", "--home", str(tmp_path / "home"), "--to", url, *flags])
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        return SimpleNamespace(**json.loads(out)) if "--json" in flags else out + err

    return run


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_release_s_home_opens_whole_from_an_empty_one(release, tmp_path, url, copy):
    release.restore(tmp_path)
    before = sorted((tmp_path / "home").rglob("*")), on_disk(tmp_path / "home")
    assert "The database and the keys stay where they are." in copy()
    assert (sorted((tmp_path / "home").rglob("*")), on_disk(tmp_path / "home")) == before
    shutil.rmtree(tmp_path / "home/artifacts")
    settings = Settings(home=tmp_path / "empty", storage_url=url, model_cache=tmp_path / "hub")
    records = [each for topic in TOPICS if topic != "scores" for each in read_answers(release.answers("sqlite"), topic)]
    with running_api(settings, storage_url=url, database_url=f"sqlite:///{tmp_path}/home/prefloop.db") as api:
        servers = SimpleNamespace(api=api.http)
        found = [
            f"{record['request']['url']}: {difference}"
            for record in records
            for difference in differences(record["answer"], ask(servers, "api", record["request"]))
        ]
    assert records
    assert not found, "\n".join(found[:20])


def test_a_killed_run_is_taken_up_and_everything_is_accounted_for(artifacts, url, other, relay, copy):
    command = [sys.executable, "-c", "from prefloop.cli.main import main; main()", "storage", "copy", "--to", url]
    relay.lose_answer(rb"PUT \S+/step-1/\S+/state", lambda: first.kill())
    first = subprocess.Popen([*command, "--home", artifacts.parent])
    assert first.wait() == -9
    assert not other.exists(other.layout.root / ATTEMPT / "checkpoints/step-1")
    relay.lose_answer(rb"PUT \S+/(datasets/|step-1/)")
    report = copy("--json")
    assert relay.faults == 1, "What was there has been sent again."
    assert report.present == {"datasets": 1}
    rest = {"versions": 2, "alias files": 1, "checkpoints": 1, "logs": 2, "plots and tables": 1, "job caches": 4}
    assert report.copied == rest
    once = dict.fromkeys(["token caches", "wandb", "vllm", "damaged checkpoints"], 1)
    assert (report.skipped, report.unknown) == (once | {"unfinished or temporary": 2}, ["notes.txt"])
    assert (report.verified_bytes, report.only_in_bucket) == (sum(map(len, COPIED.values())), [])
    assert len(keys(other)) == len(COPIED) + 6 + 1  # with the indexes, and the record of what was copied
    assert streamed(other, "jobs/j/cache/hub-data.train") == {"rows.jsonl": b"hub"}
    assert other.open_log(other.layout.attempt("j", 1).node_log(1)).size == 0


def test_a_second_run_mends_what_is_damaged(artifacts, other, copy):
    copy()
    sound = {key: other.objects.get(key) for key in keys(other)}
    damaged = ["models/bot/2.index.json", "models/bot/aliases.json", f"{ATTEMPT}/trainer.log/000000"]
    damaged += [f"{ATTEMPT}/artifacts/plot.png", "jobs/j/cache/reference-a.bin"]
    for key in (*damaged, find(other, "models/bot/1").file("weights").key):
        other.objects.put(key, sound[key][:-1] + b"!")
    other.objects.put(find(other, "datasets/d").file("rows.jsonl").key, b"rows and more")
    other.objects.delete([find(other, f"{ATTEMPT}/checkpoints/step-1").file("state").key, "jobs/j/cache/held-out.json"])
    assert len(copy("--json").replaced) == 8
    assert {key: other.objects.get(key) for key in keys(other)} == sound


def test_what_changed_in_the_home_follows_and_what_was_deleted_there_is_named(artifacts, other, copy):
    copy()
    write_aliases(machine(artifacts.parent, "home"), "bot", {"stable": 1})
    write_files(artifacts, {f"{ATTEMPT}/trainer.log": b"step 1\nstep 2\n"})
    shutil.rmtree(artifacts / "models/bot/2")
    assert "index.json from the bucket:\n  models/bot/2\n" in copy()
    assert read_aliases(other, "bot") == {"stable": 1}
    assert other.open_log(other.layout.attempt("j", 1).log).content().read() == b"step 1\nstep 2\n"


def test_what_services_did_in_the_bucket_since_is_not_undone(artifacts, other, copy):
    copy()
    write_aliases(other, "bot", {"prod": 3})
    commit(other, "models/bot/3", {"weights": b"three"})
    other.write(other.layout.job_cache("j") / "reference-a.bin", b"further", attempt=2)
    other.remove(other.layout.model_version("bot", 2), other.layout.dataset("d"))
    report = copy("--json")
    assert report.newer_in_bucket == ["jobs/j/cache/reference-a.bin", "models/bot/aliases.json"]
    assert (report.deleted_from_bucket, report.only_in_bucket) == (["datasets/d", "models/bot/2"], ["models/bot/3"])
    assert other.model_versions("bot") == [1, 3]
    copy("--restore-deleted")
    assert (other.model_versions("bot"), read_aliases(other, "bot")) == ([1, 2, 3], {"prod": 3})


def test_another_installation_s_files_are_refused_and_the_rest_is_copied(artifacts, other, copy):
    commit(other, "models/bot/1", {"weights": b"theirs"})
    other.objects.put(f"{ATTEMPT}/trainer.log/000000", b"theirs")
    other.objects.put(f"{ATTEMPT}/artifacts/plot.png", b"theirs")
    theirs = {key: other.objects.get(key) for key in keys(other)}
    (artifacts / "datasets/d/link").symlink_to("rows.jsonl")
    refused = {"models/bot/1", "models/bot/aliases.json", f"{ATTEMPT}/trainer.log", f"{ATTEMPT}/artifacts/plot.png"}
    assert copy("--json", status=1).refused.keys() == refused | {"datasets/d"}
    assert {key: other.objects.get(key) for key in theirs} == theirs
    assert streamed(other, "models/bot/2") == {"weights": b"two"}


def test_a_wrong_home_or_destination(copy):
    assert "Name the home with --home" in copy(status=1)
    assert "--to must be like s3://bucket" in copy("--to", "/data", status=1)
    assert "Name the bucket" in copy("--to", "home", status=1)
