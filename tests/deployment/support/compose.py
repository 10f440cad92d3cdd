"""The compose files, as Docker Compose itself resolves them."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.support.servers import find_program

ROOT = Path(__file__).parents[3]
SOURCES = ("services", "api", "worker", "reward_server")
CPU = ("docker-compose.yml",)
GPU = (*CPU, "docker-compose.gpu.yml")


@cache
def _compose():
    plugin = ["docker", "compose"]
    if shutil.which("docker") and subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
        return plugin
    return [find_program("docker-compose")]


def resolve(folder, files=CPU, *, dot_env=None):
    """The project in a fresh copy, which neither the checkout's .env nor this process's variables reach."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in GPU:
        shutil.copy(ROOT / name, folder)
    if dot_env is not None:
        (folder / ".env").write_text(dot_env)
    command = [*_compose(), *(f"--file={name}" for name in files), "config", "--format=json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "DOCKER_CONFIG") if name in os.environ}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def documented(heading, language):
    """The first code block of that language under a heading of the page on Compose."""
    section = (ROOT / "docs/operations/compose.md").read_text().split(f"# {heading}\n")[1]
    return section.split(f"```{language}\n")[1].split("```")[0]
