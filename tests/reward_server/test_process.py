"""The server as an operator starts it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.servers import free_port, wait_until

COMMAND = [sys.executable, "-c", "from prefloop.cli.main import main; main()", "reward-server"]


@pytest.fixture
def launch(tmp_path):
    processes = []

    def launch(*arguments, **variables):
        port = free_port()
        environment = os.environ | {"PREFLOOP_HOME": str(tmp_path)} | variables
        command = [*COMMAND, "--port", str(port), *arguments]
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True))
        return processes[-1], httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=240)

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


def answers(http, path):
    with suppress(httpx.ConnectError):
        return http.get(path).is_success
    return False


def test_the_routes_need_neither_torch_nor_a_database():
    code = (
        "import sys, prefloop_reward_server.__main__; print(*{'torch', 'transformers', 'sqlalchemy'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.slow
def test_sigterm_lets_a_request_finish_and_then_ends_cleanly(launch, zoo):
    process, http = launch("--model", str(zoo / "plain"))
    wait_until(lambda: answers(http, "/readyz"))
    inputs = [{"text": f"{n} " + "x" * 900} for n in range(300)]
    with ThreadPoolExecutor() as threads:
        running = threads.submit(http.post, "/v1/score", json={"inputs": inputs})
        wait_until(lambda: "waiting_inputs 300" in http.get("/metrics").text or running.done(), pause_seconds=0.02)
        process.send_signal(signal.SIGTERM)
        assert len(running.result().json()["scores"]) == 300
    assert process.wait(120) == 0


@pytest.mark.slow
def test_sigterm_during_the_start_ends_cleanly(launch, zoo):
    process, http = launch("--model", str(zoo / "plain"))
    wait_until(lambda: answers(http, "/healthz"), pause_seconds=0.02)
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "variables", "words"),
    [("headless", {}, "no trained classification head"), ("plain", {"PREFLOOP_REWARD_DEVICES": "cuda:99"}, "cuda:99")],
)
def test_a_start_that_cannot_work_ends_with_the_reason(launch, zoo, model, variables, words):
    process, _ = launch("--model", str(zoo / model), **variables)
    errors = process.communicate(timeout=240)[1]
    assert process.returncode == 1
    assert words in errors and "Traceback" not in errors
