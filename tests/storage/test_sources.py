"""Resolving a model's name, against a small hub on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from prefloop.errors import Conflict, Forbidden, NotFound
from prefloop.files import read_record, staged_folder
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import Manifest
from prefloop.storage.sources import resolve_model
from tests.support.servers import free_port

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
RESOLVE = """
import json, sys
from prefloop.storage.sources import MODEL_MARKS, TOKENIZER_MARKS, resolve_model
from prefloop.errors import PrefloopError
from prefloop.settings import Settings

for name, revision, *tokenizer in json.loads(sys.argv[1]):
    try:
        source = resolve_model(name, Settings(), revision=revision, marks=TOKENIZER_MARKS if tokenizer else MODEL_MARKS)
        print(source.ref.revision, source.folder)
    except PrefloopError as error:
        print(type(error).__name__, error.message)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, name, _, revision, file = [*self.path.split("/"), "", "", "", ""][:6]
        allowed = name in ("open", "words") or (
            name == "gated" and self.headers.get("Authorization") == "Bearer hf_test"
        )
        status, headers = 200, {"X-Repo-Commit": COMMITS.get(revision), "ETag": '"1"', "Content-Length": "2"}
        if not allowed:
            status, headers = (
                (403, {"X-Error-Code": "GatedRepo"}) if name == "gated" else (404, {"X-Error-Code": "RepoNotFound"})
            )
        elif revision not in COMMITS:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif name == "words" and file != "tokenizer.json":
            status, headers = 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMITS[revision]}
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


@pytest.fixture
def resolve(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "PREFLOOP_HOME": str(tmp_path),
            "PREFLOOP_MODEL_CACHE": str(tmp_path / "cache"),
        }

        def run(*names, **variables):
            command = [sys.executable, "-c", RESOLVE, json.dumps(names)]
            done = subprocess.run(command, env=environment | variables, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout.splitlines()

        yield run
        server.shutdown()


def test_a_revision_becomes_a_commit_and_each_refusal_has_its_remedy(resolve, tmp_path):
    main, tag, no_revision, missing, gated = resolve(
        ("o/open", None), ("o/open", "v1"), ("o/open", "v9"), ("o/absent", None), ("o/gated", None)
    )
    assert main.startswith(f"{COMMITS['main']} {tmp_path / 'cache'}")
    assert tag.startswith(COMMITS["v1"])
    assert "no revision v9" in no_revision
    assert missing.startswith("NotFound") and "Check the name" in missing
    assert "HF_TOKEN" in gated
    assert resolve(("o/gated", None), HF_TOKEN="hf_test")[0].startswith(COMMITS["main"])


def test_a_repository_without_a_config_serves_as_a_tokenizer_and_not_as_a_model(resolve):
    tokenizer, model = resolve(("o/words", None, "tokenizer"), ("o/words", None))
    assert tokenizer.startswith(COMMITS["main"])
    assert model.startswith("NotFound")


def test_a_hub_that_is_down_is_worth_another_try(resolve):
    (answer,) = resolve(("o/open", None), HF_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert answer.startswith("Unavailable")


def test_a_name_cannot_leave_the_allowed_folders(settings, tmp_path):
    allowed, outside = tmp_path / "allowed", tmp_path / "outside"
    for folder in (allowed / "model", outside):
        folder.mkdir(parents=True)
        (folder / "config.json").write_text("{}")
    (allowed / "link").symlink_to(outside)
    settings.model_dirs = [allowed]
    assert resolve_model("model", settings).folder == allowed / "model"
    for name in (str(outside), "../outside", "./link", str(allowed / ".." / "outside")):
        with pytest.raises(Forbidden, match="PREFLOOP_MODEL_DIRS"):
            resolve_model(name, settings)
    with pytest.raises(Forbidden, match="PREFLOOP_ALLOW_REMOTE_CODE"):
        resolve_model("model", settings, trust_remote_code=True)
    with pytest.raises(NotFound):
        Layout(tmp_path).model("..")


def test_a_hub_id_is_not_taken_for_a_folder_in_the_working_directory(settings, tmp_path, monkeypatch):
    (tmp_path / "work" / "secret").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    with pytest.raises(Forbidden, match="PREFLOOP_MODEL_DIRS"):
        resolve_model("secret", settings)


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(KeyError), staged_folder(tmp_path / "out") as folder:
        (folder / "half").write_text("written")
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_file_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "prefloop.json").write_text('{"format_version": 2}')
    with pytest.raises(Conflict, match="Upgrade Prefloop"):
        read_record(tmp_path / "prefloop.json", Manifest)
