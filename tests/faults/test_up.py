import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from prefloop.cli.launcher import running_platform
from prefloop.errors import Conflict, Unavailable
from tests.support.servers import has_ended, wait_until


def test_a_taken_port_is_named_with_its_flag(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Conflict, match=f"Port {port} is taken.*--reward-port"):
            running_platform(tmp_path, reward_port=port).__enter__()


@pytest.mark.slow
def test_a_service_that_cannot_start_says_why_and_leaves_nothing(tmp_path):
    before = set(psutil.Process().children())
    launch = running_platform(tmp_path, reward_server=False, environment={"PREFLOOP_BROKER_URL": "amqp://host"})
    with pytest.raises(Unavailable, match=r"could not start.*PREFLOOP_BROKER_URL"), launch:
        pass
    assert set(psutil.Process().children()) <= before


@contextmanager
def prefloop_up(home):
    command = [Path(sys.executable).with_name("prefloop"), "up", "--home", home, "--port", "0", "--reward-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process, re.search(r"http://\S+", next(line for line in process.stdout if "API" in line))[0]
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_up_runs_once_on_a_home_and_leaves_no_process_behind(tmp_path, ending):
    with prefloop_up(tmp_path) as (process, url):
        wait_until(
            lambda: httpx.get(f"{url}/v1/workers", timeout=240, trust_env=False).json()["data"], what="the worker"
        )
        with pytest.raises(Conflict, match=f"already running .*process {process.pid}"):
            running_platform(tmp_path).__enter__()
        services = psutil.Process(process.pid).children(recursive=True)
        assert len(services) >= 3
        os.killpg(process.pid, ending)  # as a terminal does
        assert process.wait() == (0 if ending == signal.SIGINT else -ending)
        if ending == signal.SIGINT:
            assert all(has_ended(service.pid) for service in services)
        wait_until(lambda: all(has_ended(service.pid) for service in services), what="the services to end")
