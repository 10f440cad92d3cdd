"""The whole platform on one machine: the API, the workers and the reward server, each a process."""

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import httpx
from dotenv import dotenv_values

from prefloop.cli.launcher.child import Child
from prefloop.errors import Conflict, InvalidInput, Unavailable
from prefloop.settings import Settings

_START_SECONDS = 600.0
_SERVER_GRACE_SECONDS = 45.0


class _LauncherSettings(Settings):
    stop_grace_seconds: float = 60
    """The workers' setting. The launcher waits a little longer than they do."""


@dataclass(frozen=True)
class Platform:
    home: Path
    url: str
    reward_url: str
    children: dict[str, Child]
    """`api`, `reward-server`, `worker-1` and so on."""


@contextmanager
def running_platform(
    home: Path | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    reward_port: int = 0,
    workers: int = 1,
    reward_server: bool = True,
    quiet: bool = True,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Platform]:
    """Start the services, wait until both servers are ready, keep them running, and stop them after the block.

    Port 0 is any free port. With `quiet` the services write to `logs/` under the home, and not to the terminal.
    """
    _require_libraries()
    settings = _LauncherSettings(home=home) if home else _LauncherSettings()
    home = settings.home_dir
    (home / "logs").mkdir(parents=True, exist_ok=True)
    with _only_launcher(home):
        port, reward_port = _free_ports(host, {"--port": port, "--reward-port": reward_port})
        platform = Platform(home, _url(host, port), _url(host, reward_port), {})
        shared = {"PREFLOOP_LOG_FORMAT": "text", **tokens_from_env_file(), **os.environ, **(environment or {})}
        shared |= {"PREFLOOP_HOME": str(home), "PREFLOOP_REWARD_URL": platform.reward_url}
        # Two torch processes whose threads spin on every core lose much of their joint speed.
        passive = {"OMP_WAIT_POLICY": "PASSIVE"} | shared

        def add(
            name: str, arguments: list[str], variables: dict[str, str], grace: float = _SERVER_GRACE_SECONDS
        ) -> None:
            platform.children[name] = Child(
                name, arguments, variables, grace, home / "logs" / f"{name}.log" if quiet else None
            )

        add("api", ["prefloop_api", f"--host={host}", f"--port={port}"], shared)
        if reward_server:
            add("reward-server", ["prefloop_reward_server", f"--host={host}", f"--port={reward_port}"], passive)
        for share in range(workers):
            arguments = ["prefloop_worker", f"--share={share}", f"--shares={workers}"]
            add(f"worker-{share + 1}", arguments, shared if workers == 1 else passive, settings.stop_grace_seconds + 30)
        for stale in home.glob("broker.db*"):  # it holds only wake-ups, and keeps every one that was ever sent
            stale.unlink()
        with _running(platform):
            yield platform


def tokens_from_env_file() -> dict[str, str]:
    """The services read their own settings from `.env`. These belong to libraries, which read only the environment."""
    values = dotenv_values(".env") if Path(".env").is_file() else {}
    return {name: value for name in ("HF_TOKEN", "WANDB_API_KEY") if (value := values.get(name))}


@contextmanager
def _running(platform: Platform) -> Iterator[None]:
    children = list(platform.children.values())
    done = threading.Event()

    def keep_running() -> None:
        while not done.wait(0.1):
            for child in children:
                child.keep_running()

    keeper = threading.Thread(target=keep_running, name="launcher", daemon=True)
    try:
        for child in children:
            child.start()
        _await_ready(platform)
        keeper.start()
        yield
    finally:
        done.set()
        if keeper.is_alive():
            keeper.join()
        _stop(children)


def _stop(children: list[Child]) -> None:
    """Workers go first, since a trainer may need the reward server to reach its checkpoint."""
    workers = [child for child in children if child.name.startswith("worker")]
    try:
        for group in (workers, children):
            for child in group:
                child.ask_to_stop()
            for child in group:
                child.wait()
    finally:  # also on a second Ctrl-C
        for child in children:
            child.kill()


def _await_ready(platform: Platform) -> None:
    servers = {"api": platform.url, "reward-server": platform.reward_url}
    waiting = [name for name in servers if name in platform.children]
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False, timeout=5) as client:
        while waiting:
            for child in platform.children.values():
                if child.pid is None:
                    raise Unavailable(f"The {child.name} could not start. {child.last_words()}")
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"The {waiting[0]} did not become ready. {platform.children[waiting[0]].last_words()}"
                )
            with suppress(httpx.TransportError):
                if client.get(f"{servers[waiting[0]]}/readyz").is_success:
                    waiting.pop(0)
                    continue
            time.sleep(0.1)


@contextmanager
def _only_launcher(home: Path) -> Iterator[None]:
    with (home / "up.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise Conflict(
                f"Prefloop is already running on {home} (process {lock.read().strip()}). "
                "Stop it, or choose another --home."
            ) from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


def _free_ports(host: str, wanted: dict[str, int]) -> list[int]:
    ports = []
    with ExitStack() as held:
        for flag, port in wanted.items():
            if port in ports:
                raise InvalidInput(f"Both servers cannot listen on port {port}. Choose another with {flag}.")
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                ports.append(held.enter_context(socket.create_server((host, port), family=family)).getsockname()[1])
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise Conflict(
                        f"Port {port} is taken. Stop what uses it, or choose another with {flag}."
                    ) from error
                raise InvalidInput(f"Cannot listen on {host}, port {port}. Check --host and {flag}.") from error
    return ports


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _require_libraries() -> None:
    for name in ("fastapi", "celery", "sqlalchemy", "torch"):
        if find_spec(name) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
