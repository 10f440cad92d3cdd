"""Someone else's reward server on a free loopback port. It speaks only /v1/score, and fails as a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer


class OutsideServer(LoopbackServer):
    """Scores an input by its length. `faults` maps a request's number, from 1, to what goes wrong with it."""

    def __init__(self):
        super().__init__(_Handler)
        self.model = "outside@1"
        """None: it answers with the scores alone."""
        self.faults = {}
        self.requests = []
        self.hanging = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append({"path": self.path, "headers": dict(self.headers), "body": body})
        fault = server.faults.get(len(server.requests))
        if fault == "hang":
            server.hanging.set()
            server.closing.wait()
            return
        scores = [float(len(each.get("response", each.get("text")).encode())) for each in body["inputs"]]
        answer = {"model": "outside@2" if fault == "new_version" else server.model, "scores": scores}
        answer["scores"] = {"short": scores[1:], "nan": [float("nan"), *scores[1:]]}.get(fault, scores)
        content = json.dumps(answer if server.model else {"scores": answer["scores"]}).encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Location", f"{server.url}/elsewhere")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def running_outside_server(settings):
    """The server, which `settings` then allows."""
    with OutsideServer() as server:
        settings.allowed_reward_urls = [server.url]
        yield server
