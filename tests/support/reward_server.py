"""A real reward server on a free loopback port, in a thread of the test's process."""

import threading
from contextlib import contextmanager

import httpx
import uvicorn

from prefloop.serving.server import Server, listen
from prefloop_reward_server.app import create_app
from prefloop_reward_server.settings import RewardServerSettings
from tests.support.servers import wait_until


def reward_server_settings(settings, **overrides):
    return RewardServerSettings(**(dict(settings) | overrides))


@contextmanager
def running_reward_server(settings, *, port=0, **overrides):
    """Yields a ready server's URL. `overrides` are `RewardServerSettings`; `port` restarts one in place."""
    with running_app(create_app(reward_server_settings(settings, **overrides)), port=port) as url:
        yield url


@contextmanager
def running_app(app, *, port=0):
    server = Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=10))
    with listen("127.0.0.1", port, has_key=False) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
        thread.start()
        try:
            with httpx.Client(trust_env=False, timeout=120) as http:
                wait_until(lambda: http.get(f"{url}/readyz").is_success, what="the server", pause_seconds=0.02)
            yield url
        finally:
            server.should_exit = True
            thread.join()
