import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prefloop.jobs.registry.pushes import request_push
from prefloop.jobs.registry.versions import get_version
from prefloop.jobs.store import Store
from prefloop.spec.train import HubPushSpec
from prefloop_worker.service import WorkerService
from prefloop_worker.settings import WorkerSettings
from tests.support.jobs import event_codes, publish, worker


class Hub(BaseHTTPRequestHandler):
    """As much of the Hub's HTTP API as an upload of small files needs."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        repository = f"{self.server.url}/me/rm"
        answer = {"url": repository, "commitUrl": f"{repository}/commit/abc", "commitOid": "abc"}
        if self.path.endswith("/repos/create"):
            self.server.created = json.loads(body)
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            answer = {
                "files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]
            }
        elif "/commit/" in self.path:
            self.server.files |= {line["value"].get("path") for line in map(json.loads, body.splitlines())} - {None}
        self.send_response(200 if self.headers["Authorization"] == "Bearer may-write" else 403)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}", set()
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_refused_push_keeps_the_model_and_works_when_tried_again(tmp_path, hub, monkeypatch):
    store = Store.open(WorkerSettings(home=tmp_path))
    service = WorkerService(store, store.settings, worker().devices)
    job_id = publish(store, "rm").lineage.job_id

    monkeypatch.setenv("HF_TOKEN", "may-only-read")
    request_push(store, "rm", HubPushSpec(repo="me/rm"))
    service.push_models()
    assert "may not write to me/rm" in get_version(store, "rm").hub_push.error

    monkeypatch.setenv("HF_TOKEN", "may-write")
    request_push(store, "rm")
    service.push_models()
    push = get_version(store, "rm").hub_push
    assert (push.status, push.url) == ("succeeded", f"{hub.url}/me/rm")
    assert hub.files == {"README.md", "prefloop.json", "weights"}
    assert hub.created.get("private") or hub.created["visibility"] == "private"
    assert event_codes(store, job_id)[-2:] == ["push_failed", "pushed"]
    store.close()
