"""A private Redis, PostgreSQL and S3 server, each on a free port of an address that only this machine has."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

# For processes that compile nothing. Otherwise each with an adapter takes two seconds longer to start, as peft imports
# bitsandbytes, which imports torch's compiler.
NO_COMPILER = {"TORCHDYNAMO_DISABLE": "1"}
_given_ports = set()


def free_port():
    """Never the same one twice. The kernel repeats itself in one of 500 sets of eight, which is what `S3` needs."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            if (port := probe.getsockname()[1]) not in _given_ports:
                _given_ports.add(port)
                return port


def wait_until(condition, timeout=240, what="the condition", pause_seconds=None):
    """The first true value of `condition()`. The limit only ends a hang, so it is generous.

    Pauses grow, since asking a server takes the processor from what is waited for. `pause_seconds` fixes them.
    """
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < timeout, f"Gave up waiting for {what}."
        time.sleep(pause_seconds or min(0.05 + waited / 30, 0.2))
    return value


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it, as in some containers."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def trainers_on(home):
    """Every live process of a trainer on this home, whoever its parent is by now."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "prefloop_worker.trainer" in process.cmdline() and process.environ().get("PREFLOOP_HOME") == str(home):
                found.append(process)
    return found


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    program = shutil.which(name) or (debian and str(debian[-1]))
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed.")
    return program


class Server:
    """A context manager. `stop` and `start` keep the port and the data."""

    user = None
    crash_signal = signal.SIGKILL

    def __init__(self, host="127.0.0.1"):
        self.host, self.port = host, free_port()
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


class Redis(Server):
    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    def command(self):
        options = ["--bind", self.host, "--port", str(self.port), "--save", "", "--protected-mode", "no"]
        return [find_program("redis-server"), *options]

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


class Postgres(Server):
    password = "test-database-password"
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    crash_signal = signal.SIGQUIT

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [find_program("initdb"), "-D", "data", "-U", "prefloop", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
        with (self.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def command(self):
        options = [f"listen_addresses={self.host}", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        return [find_program("postgres"), "-D", "data", *(f"--{option}" for option in options)]

    def url(self, database="postgres"):
        return f"postgresql://prefloop:{self.password}@{self.host}:{self.port}/{database}"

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


class S3(Server):
    """SeaweedFS, with one bucket."""

    bucket, key_id, secret = "prefloop", "test-key-id", "test-bucket-secret"

    def __init__(self, host="127.0.0.1", awaits_writes=True):
        """It may take one write at once, and then none until it is 15 seconds old."""
        super().__init__(host)
        self._trial_writes = 2 if awaits_writes else 0

    @property
    def variables(self):
        """What a client needs, besides a URL from `new_url`."""
        endpoint = f"http://{self.host}:{self.port}"
        return {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": self.key_id, "AWS_SECRET_ACCESS_KEY": self.secret}

    def new_url(self):
        return f"s3://{self.bucket}/{uuid.uuid4().hex}"

    def prepare(self):
        credentials = [{"accessKey": self.key_id, "secretKey": self.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = {name: free_port() for name in (*names, "s3.port.grpc")} | {"s3.port": self.port}

    def command(self):
        options = self._ports | {"dir": self.folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": self.host}
        options |= {"s3.config": "s3.json", "s3.port.iceberg": 0, "s3.localSocket": self.folder / "s3.sock"}
        options |= {"master.telemetry": "false", "master.peers": "none"}
        options |= {"master.volumeSizeLimitMB": 1024, "volume.max": 100, "volume.minFreeSpace": "100MiB"}
        return [find_program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]

    def answers(self):
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        try:
            httpx.post(f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{self.bucket}/", trust_env=False)
            store = S3Store(
                self.bucket,
                config={name.lower(): value for name, value in self.variables.items()},
                client_options={"allow_http": True},
                retry_config={"max_retries": 0},
            )
            store.list_with_delimiter()
            for _ in range(self._trial_writes):
                store.put("ready", b"yes")
        except (httpx.TransportError, BaseError, FileNotFoundError):
            return False
        return True
