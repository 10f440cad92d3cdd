"""The compose file under a real Docker engine, as a project that shares nothing with any other.

The engine may be on another machine: nothing is mounted from this one, and no published port is used.
"""

import io
import json
import os
import shutil
import subprocess
import tarfile
import uuid

import pytest

from tests.deployment.support.compose import GPU, ROOT, SOURCES

MODELS = "/var/cache/prefloop/models"
# Port 0 is any free one.
_DOT_ENV = f"API_PORT=0\nREWARD_PORT=0\nPREFLOOP_MODEL_DIRS={MODELS}\nHF_HUB_OFFLINE=1\nOMP_NUM_THREADS=1\n"
_DOT_ENV += "PREFLOOP_LEASE_SECONDS=15\n"
# What finds the engine, and what a build needs. A COMPOSE_FILE or a token of the caller's stays out.
_PASSED_ON = ("PATH", "HOME", "DOCKER_", "BUILDX_", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "CPU_TORCH_INDEX_URL")
# The key is given outright, since by itself the client sends that of the keys file only to loopback.
_CALL = """
import json, sys, pydantic_core
from prefloop.client import Client
from prefloop.settings import Settings
method, arguments = json.load(sys.stdin)
answer = getattr(Client(api_key=Settings().api_key_text), method)(*arguments)
sys.stdout.buffer.write(pydantic_core.to_json(answer))
"""


def copy_checkout(folder):
    """The working tree, without its owner's .env and overrides."""
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (*GPU, "Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt", "README.md"):
        shutil.copy(ROOT / name, folder)


def copy_commit(commit, folder):
    archive = shutil.which("git") and subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True).stdout
    if not archive:
        pytest.skip(f"This checkout's history does not hold {commit}.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


class Project:
    """A context manager, which removes its containers, volumes and images, and leaves the build cache."""

    def __init__(self, folder):
        self.folder, self.name = folder, f"prefloop-test-{uuid.uuid4().hex[:8]}"
        self._environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        self._environment |= {"COMPOSE_PROJECT_NAME": self.name, "COMPOSE_PROGRESS": "plain"}

    def __enter__(self):
        if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
            pytest.skip("No Docker engine answers.")
        (self.folder / ".env").write_text(_DOT_ENV)
        assert json.loads(self.compose("config", "--format=json"))["name"] == self.name
        return self

    def __exit__(self, *_):
        try:
            print(self.compose("logs", "--tail=40"))  # shown if a test has failed
        finally:
            self.compose("down", "--volumes", "--remove-orphans", "--timeout=1")
            for image in self.images():
                self.run("docker", "image", "rm", "--no-prune", image)

    def run(self, *command, stdin=b"", stderr=subprocess.PIPE):
        options = {"cwd": self.folder, "env": self._environment, "stdout": subprocess.PIPE, "stderr": stderr}
        done = subprocess.run(command, input=stdin, **options)
        assert done.returncode == 0, (done.stdout + (done.stderr or b"")).decode()[-6000:]
        return done.stdout.decode()

    def compose(self, *arguments, **options):
        return self.run("docker", "compose", *arguments, **options)

    def up(self, *options):
        """All that Compose printed."""
        return self.compose("up", "-d", "--wait", *options, stderr=subprocess.STDOUT)

    def execute(self, service, *command, **options):
        return self.compose("exec", "-T", service, *command, **options)

    def follow(self, script):
        """Run a block of the manual."""
        self.run("sh", "-ec", script)

    def call(self, method, *arguments):
        """A method of the Python client, called in the API's container. The answer is plain JSON."""
        return json.loads(self.execute("api", "python", "-c", _CALL, stdin=json.dumps([method, arguments]).encode()))

    def add_model(self, folder):
        """Its path in the containers."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as files:
            files.add(folder, "tiny")
        self.execute("api", "sh", "-ec", f"mkdir -p {MODELS}; tar -C {MODELS} -xf -", stdin=archive.getvalue())
        return f"{MODELS}/tiny"

    def images(self):
        listed = self.run("docker", "images", f"--filter=reference={self.name}-*", "--format={{.Repository}}:{{.Tag}}")
        return sorted(listed.split())
