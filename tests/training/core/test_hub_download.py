"""The download path, against a small server that answers as the hub does."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.datasets import json_lines, pair

COMMIT = "c0ffee" * 6 + "abcd"
FILES = {"README.md": b"# Pairs\n", "train.jsonl": json_lines([pair(prompt) for prompt in "QRS"]).encode()}
ENTRIES = [{"type": "file", "path": path, "size": len(body), "oid": "0" * 40} for path, body in FILES.items()]

# The libraries read the hub's address when they are imported, so they need a process of their own.
READ = """
import json, sys
from pathlib import Path
from prefloop.data.hub import ingest_hub
from prefloop.errors import PrefloopError
from prefloop.settings import Settings
from prefloop.spec.data import HubDataset

for index, source in enumerate(json.loads(sys.argv[1])):
    try:
        dataset = ingest_hub(HubDataset(**source), Path(f"stored-{index}"), Settings(home="home"))
        print(json.dumps([[row.prompt for row in dataset], dataset.report.origin.revision]))
    except PrefloopError as error:
        print(json.dumps([error.code, error.message]))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        name = path.rsplit("/", 1)[-1]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/owner/pairs" not in path:
            self.answer(404, error="RepoNotFound")
        elif "/v2" in path:
            self.answer(404, error="RevisionNotFound")
        elif "/resolve/" in path and name in FILES:
            self.answer(200, FILES[name])
        elif name in ("v1", COMMIT) and "/tree/" in path:
            self.answer(200, json.dumps(ENTRIES).encode())
        elif "/paths-info/" in path:
            self.answer(200, b"[]")
        elif "/revision/" in path or name == "pairs":
            self.answer(200, json.dumps({"id": "owner/pairs", "sha": COMMIT}).encode())
        else:
            self.answer(404, error="EntryNotFound")

    do_HEAD = do_POST = do_GET

    def answer(self, status, body=b"", error=""):
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (headers | {"X-Error-Code": error}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_a_hub_data_set_is_downloaded_or_streamed_at_a_pinned_commit(tmp_path):
    # Naming a revision keeps the library from asking the hub's viewer, which is another host.
    sources = [
        {"hub": "owner/pairs", "revision": "v1"},
        {"hub": "owner/pairs", "revision": "v1", "max_rows": 2},
        {"hub": "owner/pairs", "revision": "v2"},
        {"hub": "owner/gone", "revision": "v1"},
    ]
    (tmp_path / "owner/pairs").mkdir(parents=True)
    (tmp_path / "owner/pairs/train.jsonl").write_text(json_lines([pair("from the working directory")]))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", READ, json.dumps(sources)]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        server.shutdown()
    assert result.returncode == 0, result.stderr
    whole, start, no_revision, missing = map(json.loads, result.stdout.splitlines())
    assert (whole, start) == ([["Q", "R", "S"], COMMIT], [["Q", "R"], COMMIT])
    assert "no revision v2" in no_revision[1]
    assert missing[0] == "dataset_not_found"
