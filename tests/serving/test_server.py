import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from prefloop.errors import Conflict, Forbidden
from prefloop.serving.server import listen

SLOW_SERVER = """
import logging, sys
from prefloop.serving.app import base_app
from prefloop.serving.server import serve
from prefloop.serving.settings import ServerSettings

logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("prefloop").setLevel("INFO")
app = base_app(ServerSettings(home=sys.argv[1]), title="Test", required_role=lambda *_: 0, check_ready=lambda: None)

@app.get("/slow")
def slow():
    print("started", flush=True)
    return app.state.draining.wait(60)

serve(app, "127.0.0.1", 0)
"""


def test_a_taken_port_is_named():
    with listen("127.0.0.1", 0, has_key=False) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Conflict, match=f"Port {port} .* is taken"):
            listen("127.0.0.1", port, has_key=False)


def test_without_a_key_only_loopback_is_bound():
    with pytest.raises(Forbidden, match="prefloop keys"):
        listen("0.0.0.0", 0, has_key=False)


def test_sigterm_lets_a_request_finish_and_exits_cleanly(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SLOW_SERVER, tmp_path], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().split()[-1]
            with ThreadPoolExecutor() as pool:
                answer = pool.submit(httpx.get, f"http://127.0.0.1:{port}/slow", timeout=60, trust_env=False)
                assert server.stdout.readline() == "started\n"
                server.send_signal(signal.SIGTERM)
                assert answer.result().json() is True
            assert server.wait(60) == 0
        finally:
            server.kill()
