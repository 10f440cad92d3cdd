"""Running an application until it is told to stop."""

import asyncio
import errno
import logging
import signal
import socket
from types import FrameType

import uvicorn
from fastapi import FastAPI

from prefloop.errors import Conflict, Forbidden, InvalidInput
from prefloop.settings import is_loopback

logger = logging.getLogger(__name__)


def serve(app: FastAPI, host: str, port: int) -> None:
    """Serve an application from `base_app`. On SIGTERM or Ctrl-C, requests in flight finish and this returns."""
    settings = app.state.settings
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,  # longer than clients keep an idle connection, so that they close it first
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    with listen(host, port, has_key=bool(settings.api_key)) as listener:
        logger.info("%s is listening on %s, port %d", app.title, host, listener.getsockname()[1])
        Server(config).run(sockets=[listener])


def listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidInput(f"{port} is not a port. Use one from 1 to 65535.")
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"{host!a} is not an address of this machine. Check --host.") from error
    family, kind, protocol, _, address = min(choices, key=lambda choice: choice[0])  # IPv4 where there are both
    if not has_key and not is_loopback(str(address[0])):
        raise Forbidden(
            f"Without a key, anyone who can reach {host} could use this server. "
            "Run `prefloop keys` or set PREFLOOP_API_KEY, or listen on 127.0.0.1."
        )
    # asyncio turns Nagle's 40 ms delay off only on sockets that name their protocol.
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
        listener.listen(2048)
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise Conflict(f"Port {port} on {host} is taken. Stop what uses it, or choose another port.") from error
        raise InvalidInput(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    return listener


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn learns of a connection a turn after accepting it. One that it misses stays while its caller polls.
        for server in self.servers:
            server.close()
        await asyncio.sleep(0)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again after draining, which would make a clean stop look like a crash.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
        self.config.app.state.draining.set()  # type: ignore[union-attr]
