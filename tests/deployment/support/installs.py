"""Fresh virtual environments that hold only what an extra asks for, without a download."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from contextlib import contextmanager
from importlib.metadata import distribution

import httpx
from packaging.requirements import Requirement

from tests.deployment.support.compose import ROOT, SOURCES
from tests.support.servers import wait_until

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def checked(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_sources(folder):
    """A repository of the working tree's sources, less whatever .gitignore would keep out of a commit."""
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name not in (".git", ".env"):
            shutil.copy(file, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--message=Sources"]):
        checked("git", *arguments, cwd=folder, env=environment)
    return folder


def _libraries(requirements):
    """The installed distributions that these requirements lead to."""
    pending, seen = [Requirement(text) for text in requirements], set()
    while pending:
        wanted = pending.pop()
        for extra in {"", *wanted.extras}:
            if (wanted.name, extra) in seen:
                continue
            seen.add((wanted.name, extra))
            if wanted.name == "prefloop":
                texts = PROJECT["project"]["optional-dependencies"].get(extra, PROJECT["project"]["dependencies"])
            else:
                texts = distribution(wanted.name).requires or []
            needs = map(Requirement, texts)
            pending += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return [distribution(name) for name in {name for name, _ in seen} - {"prefloop"}]


class Install:
    """pip installs Prefloop from `url`. Its libraries are links to those of the environment that runs the tests."""

    def __init__(self, folder, url, extra=""):
        self.folder = folder
        venv.create(folder, symlinks=True)
        (site,) = folder.glob("lib/*/site-packages")
        wanted = f"prefloop[{extra}]" if extra else "prefloop"
        backend = PROJECT["build-system"]["requires"] if url.startswith("git+") else []
        for library in _libraries([wanted, *backend]):
            for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(library.locate_file(name))
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        checked(*pip, "install", "--no-index", "--no-build-isolation", "--no-compile", f"{wanted} @ {url}")

    def options(self, variables):
        path = f"{self.folder / 'bin'}{os.pathsep}{os.defpath}"
        environment = {"PATH": path, "HOME": str(self.folder), "OMP_NUM_THREADS": "1"}
        return {"cwd": self.folder, "env": environment | {name: str(value) for name, value in variables.items()}}

    def run(self, *command, **variables):
        return checked(*command, **self.options(variables))

    def location(self, module):
        """Where this environment would import a module from, or an empty string."""
        code = f"import importlib.util as u; s = u.find_spec({module!r}); print(s.origin if s else '')"
        return self.run("python", "-c", code).strip()

    @contextmanager
    def serving(self, *arguments, ready=(), **variables):
        """Run `prefloop` until the block ends. `ready` lists the servers to wait for."""
        with subprocess.Popen(["prefloop", *arguments], **self.options(variables)) as process:
            try:
                for url in ready:
                    wait_until(lambda url=url: process.poll() is not None or is_ready(url), what=url)
                assert process.poll() is None
                yield
            finally:
                process.terminate()


def is_ready(url):
    try:
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False
