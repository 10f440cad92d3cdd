"""A private Redis and a private PostgreSQL, each on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest

# For processes that compile nothing. Otherwise each with an adapter takes two seconds longer to start, as peft imports
# bitsandbytes, which imports torch's compiler.
NO_COMPILER = {"TORCHDYNAMO_DISABLE": "1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=240, what="the condition"):
    """The first true value of `condition()`. The limit only ends a hang, so it is generous."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < timeout, f"Gave up waiting for {what}."
        time.sleep(min(0.05 + waited / 30, 0.2))  # asking a server takes the processor from what is waited for
    return value


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    program = shutil.which(name) or (debian and str(debian[-1]))
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed.")
    return program


class _Server:
    """A context manager. `stop` and `start` keep the port and the data."""

    user = None
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.process = None

    def __enter__(self):
        # Not under pytest's folder, which PostgreSQL's own user may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="prefloop-test-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self):
        pass

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, user=self.user, stdout=log, stderr=log)
        wait_until(lambda: self.process.poll() is not None or self.answers(), what=type(self).__name__)
        assert self.process.poll() is None, (self.folder / "server.log").read_text()

    def stop(self):
        """Without a clean shutdown, as in a crash."""
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()


class Redis(_Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [find_program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def answers(self):
        import redis

        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class Postgres(_Server):
    password = "test-database-password"
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    crash_signal = signal.SIGQUIT

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [find_program("initdb"), "-D", "data", "-U", "prefloop", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        options = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        return [find_program("postgres"), "-D", "data", *(f"--{option}" for option in options)]

    def url(self, database="postgres"):
        return f"postgresql://prefloop:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True
