"""Prefloop's services as real processes, reached only as a user reaches them."""

import io
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import safetensors.numpy

from prefloop.cli.launcher import running_platform
from tests.releases.support.release import HOST
from tests.support.servers import NO_COMPILER, wait_until

# A worker writes its machine's name into each job's events.
_RENAMED_WORKER = (
    f"import runpy, socket; socket.gethostname = lambda: {HOST!r}; "
    "runpy.run_module('prefloop_worker', run_name='__main__')"
)


@dataclass(frozen=True)
class Services:
    home: Path
    api: httpx.Client
    rewards: httpx.Client
    environment: dict[str, str]

    @contextmanager
    def worker(self):
        """No job runs outside this block. Yields the worker's process."""
        with (self.home / "logs/worker.log").open("a") as log:
            command = [sys.executable, "-P", "-c", _RENAMED_WORKER]
            process = subprocess.Popen(command, env=os.environ | self.environment, stdout=log, stderr=log)
        try:
            wait_until(lambda: process.poll() is not None or self.list("/v1/workers"), what="a worker")
            assert process.poll() is None, Path(log.name).read_text()
            yield process
        finally:
            process.terminate()
            process.wait()

    def get(self, path, **params):
        return _checked(self.api.get(path, params=params)).json()

    def list(self, path, **params):
        return self.get(path, **params)["data"]

    def post(self, path, **options):
        return _checked(self.api.post(path, **options)).json()

    def wait(self, job_id):
        """The job once it has ended."""
        path = f"/v1/jobs/{job_id}"
        wait_until(lambda: self.get(path)["status"] not in ("queued", "running"), what=job_id)
        return self.get(path)

    def curves(self, job_id):
        """Each curve's value by step."""
        page = self.list(f"/v1/jobs/{job_id}/metrics", max_points=0)
        return {series["name"]: dict(zip(series["steps"], series["values"], strict=True)) for series in page}

    def events(self, job_id):
        return self.list(f"/v1/jobs/{job_id}/events", limit=1000)

    def weights(self, model):
        """A published version's weights, or its adapters."""
        files = untar(_checked(self.api.get(f"/v1/models/{model}/download?stored=true")).content)
        (content,) = [content for name, content in files.items() if name.endswith("model.safetensors")]
        return safetensors.numpy.load(content)

    def checkpoint_folder(self, job_id, attempt, step):
        return self.home / f"artifacts/jobs/{job_id}/attempt-{attempt}/checkpoints/step-{step}"

    def critic_weights(self, job_id):
        """Of a PPO job's newest checkpoint. No route serves a critic, so this alone knows a checkpoint's files."""
        newest = self.list(f"/v1/jobs/{job_id}/checkpoints")[0]
        folder = self.checkpoint_folder(job_id, newest["attempt"], newest["step"])
        state = safetensors.numpy.load_file(folder / "state.safetensors")
        return {name: tensor for name, tensor in state.items() if name.startswith("weight/critic.")}

    def rollout_prompts(self, job_id, step):
        table = self.get(f"/v1/jobs/{job_id}/artifacts/rollouts-step-{step}.json")
        return [row[table["columns"].index("prompt")] for row in table["rows"]]


@contextmanager
def running_services(folder, database_url=None):
    """Both servers on `folder`'s `home`. Its `hub` is all that they know of the hub."""
    home = folder / "home"
    environment = NO_COMPILER | {
        "HF_HUB_OFFLINE": "1",
        "PREFLOOP_HOME": str(home),
        "PREFLOOP_MODEL_CACHE": str(folder / "hub"),
        "PREFLOOP_DATABASE_URL": database_url or "",
        "PREFLOOP_DEVICES": "cpu",
        "PREFLOOP_REWARD_DEVICES": "cpu",
    }
    with (
        running_platform(home, workers=0, environment=environment) as platform,
        connect(platform.url) as api,
        connect(platform.reward_url) as rewards,
    ):
        yield Services(home, api, rewards, environment | {"PREFLOOP_REWARD_URL": platform.reward_url})


def connect(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def untar(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if not member.isdir()}


def _checked(response):
    assert response.is_success, f"{response.request.method} {response.url.path}: {response.text}"
    return response
