"""A contender's server, and timed requests to it."""

import json
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.compare import machine
from benchmarks.compare.plan import CLIENTS, WARM_UP_ROWS, BenchmarkError, Plan, Result, Row, Setting
from benchmarks.local_server import LocalServer, StartFailed, local_server


@dataclass(frozen=True)
class Server(LocalServer):
    key: str
    free_before: int

    def memory_bytes(self) -> int:
        """On a GPU, what the device has lost since before the server started: torch's allocator keeps its peak."""
        return self.free_before - machine.free_memory_bytes() if machine.on_gpu() else machine.peak_rss_bytes(self.pid)


@contextmanager
def running(plan: Plan, module: str, *arguments: str) -> Iterator[Server]:
    key, free_before, log = secrets.token_urlsafe(), machine.free_memory_bytes(), plan.scratch / "server.log"
    environment = {"PREFLOOP_HOME": str(plan.home), "PREFLOOP_API_KEY": key, "PREFLOOP_REWARD_DTYPE": plan.terms.dtype}
    environment |= {"PREFLOOP_REWARD_TOKEN_BUDGET": str(plan.token_budget or "")}
    environment |= {"PREFLOOP_MODEL_DIRS": str(plan.reward_model)}
    if module == "prefloop_reward_server":  # as the platform starts it
        environment["OMP_WAIT_POLICY"] = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
    try:
        with (
            log.open("wb") as out,
            local_server(module, *arguments, env=os.environ | environment, stdout=out, stderr=out) as started,
        ):
            yield Server(started.port, started.pid, key, free_before)
    except StartFailed as error:
        raise BenchmarkError(f"{error}:\n{log.read_text()[-3000:]}") from error


def time_requests(server: Server, plan: Plan, contender: str, setting: Setting) -> Result:
    """One request for each row: from many clients at once for `clients`, and otherwise one after another."""
    rows, clients = plan.terms.rows, CLIENTS if plan.terms.work == "clients" else 1
    _send_all(server, rows[: max(clients, WARM_UP_ROWS)], clients)
    seconds, scores = [], []
    for _ in range(plan.runs):
        started = time.perf_counter()
        scores = _send_all(server, rows, clients)
        seconds.append(time.perf_counter() - started)
    memory = server.memory_bytes()
    return Result(contender=contender, setting=setting, seconds=seconds, memory_bytes=memory, scores=scores)


def _send_all(server: Server, rows: Sequence[Row], clients: int) -> list[float]:
    headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}
    scores: dict[int, list[float]] = {}

    def run_client(first: int) -> None:
        with server.connect() as connection:
            for index in range(first, len(rows), clients):
                connection.request("POST", "/v1/score", json.dumps({"inputs": rows[index].inputs}).encode(), headers)
                answer = connection.getresponse()
                if answer.status != 200:
                    raise BenchmarkError(f"The server answered {answer.status}: {answer.read()[:500]!r}")
                scores[index] = json.load(answer)["scores"]

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(run_client, range(clients)))
    return [score for index in range(len(rows)) for score in scores[index]]
