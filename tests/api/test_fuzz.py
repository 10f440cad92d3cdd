"""Schemathesis sends what the OpenAPI document allows, and what it does not, to the API as a process."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support.api import PAIRS, running_api, spec_for
from tests.support.servers import free_port, wait_until


@pytest.fixture
def known(settings):
    """Things that exist, by the path parameter that names them, so that requests get past the 404."""
    with running_api(settings) as api:
        run = api.start()
        run.train(10)
        run.log(b"A line.\n")
        run.succeed("policy")
        row = api.http.post("/v1/feedback/app", json=PAIRS[0]).json()["id"]
        return {"dataset_id": api.upload(), "job_id": run.job_id, "name": "rm", "collection": "app", "row_id": row}


@pytest.fixture
def url(settings, known):
    port = free_port()
    with socket.socket() as no_reward_server:
        no_reward_server.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "HF_HUB_OFFLINE": "1",
            "PREFLOOP_HOME": str(settings.home),
            "PREFLOOP_REWARD_URL": f"http://127.0.0.1:{no_reward_server.getsockname()[1]}",
        }
        command = [sys.executable, "-m", "prefloop_api", "--port", str(port)]
        with subprocess.Popen(command, env=environment, cwd=settings.home) as server:

            def ready():
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success

            try:
                wait_until(ready)
                yield f"http://127.0.0.1:{port}"
            finally:
                server.terminate()


def fuzz(operation, url, known, statuses):
    import schemathesis
    from hypothesis import HealthCheck, Phase, given, settings
    from hypothesis import strategies as st

    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])

    @given(case=cases, use_known=st.booleans())
    @settings(
        max_examples=40,
        deadline=None,
        database=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=[*HealthCheck],
    )
    def send(case, use_known):
        if use_known and case.path_parameters:
            case.path_parameters = {name: known.get(name, value) for name, value in case.path_parameters.items()}
        if use_known and case.path == "/v1/jobs" and isinstance(case.body, dict):
            case.body |= {"data": spec_for(known["dataset_id"])["data"], "model": {"base": "owner/base"}, "after": []}
        response = case.call(base_url=url, timeout=240)
        statuses.add((case.method.upper(), case.path, response.status_code))
        assert response.status_code < 500, response.text

    send()


@pytest.mark.slow
def test_no_generated_request_gets_a_server_error(url, known):
    import schemathesis

    schema = schemathesis.openapi.from_dict(httpx.get(f"{url}/openapi.json", timeout=240, trust_env=False).json())
    operations = [result.ok() for result in schema.get_all_operations()]
    statuses = set()
    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        fuzz(operation, url, known, statuses)
    assert {
        ("POST", "/v1/jobs", 422),
        ("POST", "/v1/datasets", 422),
        ("GET", "/v1/jobs/{job_id}/metrics", 200),
    } <= statuses
