"""A stand-in for the Hugging Face Hub on loopback: as much of its HTTP API as the real client needs for models."""

import base64
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest

_REPO = r"([\w.-]+/[\w.-]+)"


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    def commit(self, files):
        sha = hashlib.sha1(repr((len(self.commits), sorted(files))).encode()).hexdigest()
        self.commits[sha], self.refs["main"], self.refs[sha] = files, sha, sha
        return sha


class Refusal(Exception):
    """Its status, and the hub's code for it."""


class Hub(ThreadingHTTPServer):
    WRITER, READER = "hf_writer", "hf_reader"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files = {}, {}
        self.outages = {}
        """How many more requests get a 503, by a part of `METHOD /path`."""
        self.is_mirror = False
        """A mirror names no commit for a missing file, so the client cannot cache that it is missing."""

    def add(self, name, files, *, tag=None, **options):
        """Commit `files`, a folder or contents by name, and return the commit's id."""
        if isinstance(files, Path):
            files = {path.name: path.read_bytes() for path in files.iterdir()}
        repository = self.repositories.setdefault(name, Repository(**options))
        sha = repository.commit({".gitattributes": b"*.safetensors filter=lfs\n"} | files)
        repository.refs[tag or "main"] = sha
        return sha

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body, self.extra = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            status, answer = 200, self.route(f"{self.command} {unquote(urlsplit(self.path).path)}")
        except Refusal as refusal:
            status, self.extra["X-Error-Code"] = refusal.args
            answer = (
                b"<html>Try again later.</html>" if status == 503 else {"error": "No.", "url": self.extra.get("Url")}
            )
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | self.extra).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_PUT = do_GET

    def route(self, request):
        for part, count in self.server.outages.items():
            if count and part in request:
                self.server.outages[part] -= 1
                raise Refusal(503, "")
        for pattern, handle in [
            (rf"(?:GET|HEAD) /{_REPO}/resolve/([^/]+)/(.+)", self.file),
            (rf"GET /api/models/{_REPO}(?:/revision/(.+))?", self.info),
            (r"POST /api/repos/create", self.create),
            (r"POST /api/validate-yaml", dict),
            (rf"POST /api/models/{_REPO}/preupload/main", self.upload_modes),
            (rf"POST /{_REPO}\.git/info/lfs/objects/batch", self.upload_addresses),
            (r"PUT /large/(\w+)", lambda oid: self.server.large_files.setdefault(oid, self.body) and {}),
            (rf"POST /api/models/{_REPO}/commit/main", self.commit),
        ]:
            if match := re.fullmatch(pattern, request):
                return handle(*match.groups())
        raise Refusal(404, "EntryNotFound")

    def repository(self, name, *, write=False):
        found = self.server.repositories.get(name)
        if found is None or (found.private and not self.token):
            raise Refusal(404, "RepoNotFound")
        if found.gated and not self.token:
            raise Refusal(403, "GatedRepo")
        if write and self.token != Hub.WRITER:
            raise Refusal(403, "")
        return found

    def revision(self, name, revision):
        found = self.repository(name)
        if (sha := found.refs.get(revision or "main")) is None:
            raise Refusal(404, "RevisionNotFound")
        self.extra["X-Repo-Commit"] = sha
        return sha, found.commits[sha]

    def file(self, name, revision, path):
        if (content := self.revision(name, revision)[1].get(path)) is None:
            if self.server.is_mirror:
                del self.extra["X-Repo-Commit"]
            raise Refusal(404, "EntryNotFound")
        self.extra["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        return content

    def info(self, name, revision):
        sha, files = self.revision(name, revision)
        siblings = [{"rfilename": path} for path in files]
        return {"id": name, "sha": sha, "private": self.repository(name).private, "siblings": siblings}

    def create(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        self.extra["Url"] = f"{self.server.url}/{name}"
        if self.token != Hub.WRITER:
            raise Refusal(403, "")
        if name in self.server.repositories:
            raise Refusal(409, "")
        self.server.add(name, {}, private=request["visibility"] == "private")
        return {"url": self.extra["Url"]}

    def upload_modes(self, name):
        ignored = self.repository(name, write=True).files.get(".gitignore", b"").decode().split()
        paths = [each["path"] for each in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": path in ignored} for path in paths]}

    def upload_addresses(self, name):
        self.repository(name, write=True)
        objects = json.loads(self.body)["objects"]
        for each in objects:
            each["actions"] = {"upload": {"href": f"{self.server.url}/large/{each['oid']}"}}
        return {"objects": objects}

    def commit(self, name):
        repository = self.repository(name, write=True)
        files = dict(repository.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit") not in (None, repository.refs["main"]):
                raise Refusal(412, "")
            if key == "deletedFile":
                del files[value["path"]]
            elif key != "header":
                large = self.server.large_files.get(value.get("oid"))
                files[value["path"]] = large or base64.b64decode(value["content"])
        sha = repository.commit(files)
        return {"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha}

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """This process and its children know no other hub, have an empty cache, and have no token."""
    server, cache = Hub(), str(tmp_path / "hub-cache")
    constants = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": cache,
        "HF_TOKEN_PATH": str(tmp_path / "no-token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
    for name, value in {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": cache, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    # The client tries a failed request again five times, which takes 23 seconds.
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.stop()
