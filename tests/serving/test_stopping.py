"""A server that stops while a caller connects."""

import asyncio
import socket
import threading
from contextlib import suppress

import pytest
import uvicorn
from fastapi import FastAPI

from prefloop.serving.server import Server, listen


@pytest.mark.parametrize("turns", range(6))
def test_a_caller_that_connects_at_the_last_moment_and_polls_does_not_hold_the_server(turns):
    done = threading.Event()

    def poll(connection):
        with connection, suppress(OSError):
            while not done.wait(0.02):
                connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                connection.recv(4096)

    class Brief(Server):
        async def main_loop(self):
            threading.Thread(target=poll, args=[socket.create_connection(listener.getsockname())], daemon=True).start()
            for _ in range(turns):
                await asyncio.sleep(0)

    with listen("127.0.0.1", 0, has_key=False) as listener:
        server = Brief(uvicorn.Config(FastAPI(), log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
        thread.start()
        thread.join(30)
        done.set()
        assert not thread.is_alive()
