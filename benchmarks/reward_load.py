"""Flood a reward server, and check that it gives only correct scores or 503s while its memory stays flat.

    python benchmarks/reward_load.py MODEL [--label POSITIVE] [--clients 200] [--seconds 60]

It starts a server of its own, which reads the PREFLOOP_REWARD_* variables as usual. A score is correct if it equals
the score that the idle server gave the same input alone. It prints a JSON report, and exits with 1 if a check fails.
"""

import argparse
import asyncio
import json
import os
import platform
import random
import secrets
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a script has only its own folder on the path

from benchmarks.local_server import StartFailed, local_server

WORDS = ["the", "film", "was", "not", "very", "good", "bad", "plot", "slow", "warm", "and", "funny", "dull", "end"]
# Mostly single texts, as OpenRLHF sends them, with some best-of-N and some rollouts among them.
REQUEST_SIZES = [1] * 14 + [4] * 5 + [32]
IMPATIENT_SHARE = 0.02


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    scores: int = 0
    largest_error: float = 0.0
    memory_bytes: list[int] = field(default_factory=list)


@dataclass
class Workload:
    url: str
    headers: dict[str, str]
    options: dict[str, Any]
    inputs: list[dict[str, str]]
    expected: list[float]
    tolerance: float


def make_workload(url: str, key: str, arguments: argparse.Namespace) -> Workload:
    rng = random.Random(0)
    prompts = [" ".join(rng.choices(WORDS, k=rng.randint(5, 40))) for _ in range(16)]
    inputs = [
        {"prompt": prompt, "response": " " + " ".join(rng.choices(WORDS, k=rng.randint(1, 20)))}
        for prompt in prompts
        for _ in range(8)
    ]
    headers, options = {"Authorization": f"Bearer {key}"}, {"label": arguments.label, "truncate": True}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=600) as http:
        answers = [http.post("/v1/score", json={"inputs": [item], **options}) for item in inputs]
    if not answers[0].is_success:
        sys.exit(answers[0].text)
    expected = [answer.json()["scores"][0] for answer in answers]
    return Workload(url, headers, options, inputs, expected, arguments.tolerance)


async def run_client(workload: Workload, seed: int, deadline: float, tally: Tally) -> None:
    rng = random.Random(seed)
    # Without `verify=False`, each client would load the certificate store for a connection that has no TLS.
    async with httpx.AsyncClient(headers=workload.headers, trust_env=False, verify=False) as http:
        while time.monotonic() < deadline:
            first = rng.randrange(len(workload.inputs))
            indices = [(first + offset) % len(workload.inputs) for offset in range(rng.choice(REQUEST_SIZES))]
            impatient = rng.random() < IMPATIENT_SHARE
            body = {"inputs": [workload.inputs[index] for index in indices], **workload.options}
            started = time.monotonic()
            try:
                answer = await http.post(f"{workload.url}/v1/score", json=body, timeout=0.05 if impatient else 600)
            except httpx.TransportError as error:
                gave_up = impatient and isinstance(error, httpx.TimeoutException)
                tally.outcomes["abandoned" if gave_up else type(error).__name__] += 1
                continue
            if answer.status_code == 503 and "Retry-After" in answer.headers:
                tally.outcomes["overloaded"] += 1
                await asyncio.sleep(float(answer.headers["Retry-After"]))
            elif answer.status_code == 200:
                tally.latencies.append(time.monotonic() - started)
                check_scores(
                    answer.json()["scores"], [workload.expected[i] for i in indices], workload.tolerance, tally
                )
            else:
                tally.outcomes[f"status {answer.status_code}"] += 1


def check_scores(scores: list[float], expected: list[float], tolerance: float, tally: Tally) -> None:
    errors = [abs(score - wanted) for score, wanted in zip(scores, expected, strict=False)]
    correct = len(scores) == len(expected) and all(error <= tolerance for error in errors)
    tally.outcomes["correct" if correct else "wrong"] += 1
    tally.scores += len(scores)
    tally.largest_error = max([tally.largest_error, *errors])


async def flood(workload: Workload, pid: int, clients: int, seconds: float) -> Tally:
    tally, deadline = Tally(), time.monotonic() + seconds

    async def watch_memory() -> None:
        process = psutil.Process(pid)
        while time.monotonic() < deadline or len(tally.memory_bytes) < 4:
            tally.memory_bytes.append(process.memory_info().rss)
            await asyncio.sleep(seconds / 120)

    await asyncio.gather(watch_memory(), *(run_client(workload, seed, deadline, tally) for seed in range(clients)))
    return tally


def report(tally: Tally, elapsed: float, arguments: argparse.Namespace) -> dict[str, Any]:
    samples = tally.memory_bytes
    quarters = [max(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4]) for n in range(4)]
    growth = quarters[3] / quarters[1] - 1  # the first quarter is the allocator warming up
    unexpected = set(tally.outcomes) - {"correct", "overloaded", "abandoned"}
    return {
        "passed": not unexpected and tally.outcomes["correct"] > 0 and growth <= arguments.max_growth,
        "model": arguments.model,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, shared by the server and the clients",
        "clients": arguments.clients,
        "seconds": round(elapsed, 1),
        "requests": dict(tally.outcomes),
        "scores_per_second": round(tally.scores / elapsed, 1),
        "largest_score_error": tally.largest_error,
        "median_latency_seconds": round(statistics.median(tally.latencies), 3) if tally.latencies else None,
        "longest_latency_seconds": round(max(tally.latencies), 3) if tally.latencies else None,
        "peak_host_memory_mb_by_quarter": [round(peak / 1e6) for peak in quarters],
        "memory_growth": round(growth, 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="A published model, a hub id or a folder.")
    parser.add_argument("--label", help="The output to read, for a classifier with several.")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="Suits float32; raise it for a GPU's bfloat16.")
    parser.add_argument("--max-growth", type=float, default=0.05, help="Of peak memory, second quarter to last.")
    arguments = parser.parse_args()
    key = secrets.token_urlsafe()
    environment = os.environ | {"PREFLOOP_API_KEY": key}
    try:
        with local_server("prefloop_reward_server", "--model", arguments.model, env=environment) as server:
            workload = make_workload(server.url, key, arguments)
            started = time.monotonic()
            tally = asyncio.run(flood(workload, server.pid, arguments.clients, arguments.seconds))
            result = report(tally, time.monotonic() - started, arguments)
    except StartFailed:
        sys.exit("The reward server did not start.")
    print(json.dumps(result, indent=2))
    sys.exit(0 if result["passed"] else 1)


if __name__ == "__main__":
    main()
