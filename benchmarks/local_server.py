"""A server as a process of its own on a free loopback port. It needs only the standard library, as peers import it."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

HOST = "127.0.0.1"


class StartFailed(Exception):
    """The process ended before it was ready."""


@dataclass(frozen=True)
class LocalServer:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def connect(self) -> closing[HTTPConnection]:
        """The standard library's client, since it takes the least CPU from the server."""
        return closing(HTTPConnection(HOST, self.port, timeout=3600))

    def is_ready(self) -> bool:
        with suppress(ConnectionError), self.connect() as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False


@contextmanager
def local_server(module: str, *arguments: str, **popen_options: Any) -> Iterator[LocalServer]:
    """Run `python -m module --port PORT …`, wait until it is ready, and stop it after the block."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", module, "--port", str(port), *arguments], **popen_options) as process:
        try:
            server = LocalServer(port, process.pid)
            while not server.is_ready():
                if process.poll() is not None:
                    raise StartFailed(f"{module} did not start")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
