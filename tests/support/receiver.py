"""A webhook receiver on a loopback port, which verifies with the `standardwebhooks` library."""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from standardwebhooks import Webhook

from tests.support.loopback import LoopbackServer

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@dataclass
class Received:
    path: str
    headers: dict
    size: int
    body: dict
    at: float


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content, headers = self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
        body = Webhook(SECRET).verify(content, headers)
        self.server.received.append(Received(self.path, headers, len(content), body, time.monotonic()))
        answer = self.server.answers.pop(0) if self.server.answers else self.server.usual
        with suppress(OSError):
            if answer == "hang":
                self.server.closing.wait()
            elif answer == "trickle":
                self._trickle(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            elif answer == "endless":
                self._trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
            else:
                status, extra = answer if isinstance(answer, tuple) else (answer, {})
                self.send_response(status, f"About {self.path}")
                for name, value in extra.items():
                    self.send_header(name, value)
                self.end_headers()

    def _trickle(self, start):
        self.wfile.write(start)
        while not self.server.closing.wait(0.02):
            self.wfile.write(b"x")

    def log_message(self, *_):
        pass


class Receiver(LoopbackServer):
    """Gives the `answers` in turn, and then the `usual` one: a status, one with headers, or a way to be slow."""

    def __init__(self):
        super().__init__(_Handler)
        self.received, self.answers, self.usual = [], [], 204

    def types(self):
        return [each.body["type"] for each in self.received]
