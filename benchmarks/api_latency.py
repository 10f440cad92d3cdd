"""How quickly the API answers with a long history stored.

    python benchmarks/api_latency.py [--jobs 10000] [--points 1000000] [--requests 200]

It fills a temporary home, starts the API on it as a process, and times requests over loopback, one at a time.
Half of the points belong to one job, so that the thinned curve is taken from a long one. The exit status is 1 if a
95th percentile is over the target.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from sqlalchemy import insert, select

from prefloop.jobs.db.database import new_id
from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.metrics import append_metrics
from prefloop.jobs.queue.transitions import submit_job
from prefloop.jobs.store import Store
from prefloop.keys import create_keys
from prefloop.spec.kinds import parse_spec
from prefloop_api.settings import ApiSettings

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a script has only its own folder on the path

from benchmarks.local_server import local_server

TARGET_MS = 100
CURVES = ("train/loss", "train/accuracy", "train/grad_norm", "train/learning_rate", "train/margin")
SPEC = {"kind": "reward_model", "model": {"base": "owner/base"}, "data": {"train": {"hub": "owner/data"}}}


def fill(store: Store, job_count: int, points: int) -> list[str]:
    """The jobs' ids. The first is queued and has the long curves; the others have ended."""
    first = submit_job(store, parse_spec(SPEC)).id
    others = [new_id("job") for _ in range(job_count - 1)]
    with store.database.write() as connection:
        row = connection.execute(select(jobs).filter_by(id=first)).one()._asdict()
        row = {column: value for column, value in row.items() if value is not None}
        statuses = random.choices(["succeeded", "failed", "cancelled"], [8, 1, 1], k=len(others))
        connection.execute(
            insert(jobs), [row | {"id": job, "status": status} for job, status in zip(others, statuses, strict=True)]
        )
    steps = points // len(CURVES)
    short_steps = steps // 2 // len(others)
    for job_id, count in [(first, steps - short_steps * len(others)), *((job, short_steps) for job in others)]:
        for start in range(0, count, 2000):
            values = ((step, dict.fromkeys(CURVES, random.random())) for step in range(start, min(start + 2000, count)))
            with store.database.write() as connection:
                append_metrics(connection, job_id, values)
    return [first, *others]


@contextmanager
def running_api(settings: ApiSettings, database_url: str | None) -> Iterator[httpx.Client]:
    environment = os.environ | {"PREFLOOP_HOME": str(settings.home), "PREFLOOP_DATABASE_URL": database_url or ""}
    headers = {"Authorization": f"Bearer {create_keys(settings.keys_path).read}"}
    with (
        local_server("prefloop_api", env=environment, cwd=settings.home) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as http,
    ):
        yield http


def measure(http: httpx.Client, path: Callable[[], str], requests: int) -> tuple[float, float]:
    """The median and the 95th percentile in milliseconds, after one request to warm up."""
    times = []
    for _ in range(requests + 1):
        started = time.perf_counter()
        http.get(path()).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times[1:]), statistics.quantiles(times[1:], n=20, method="inclusive")[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--database-url", help="An EMPTY PostgreSQL database, which is left filled. Default: SQLite.")
    arguments = parser.parse_args()
    if min(arguments.jobs, arguments.requests) < 2:
        parser.error("--jobs and --requests must be at least 2.")
    random.seed(0)
    # The operator's own database and broker must never be the ones that are filled.
    for name in [name for name in os.environ if name.startswith("PREFLOOP_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="prefloop-benchmark-") as home:
        settings = ApiSettings(_env_file=None, home=Path(home), database_url=arguments.database_url)
        with closing(Store.open(settings)) as store:
            ids = fill(store, arguments.jobs, arguments.points)
        paths = {
            "list 50 jobs": lambda: "/v1/jobs",
            "list 50 failed jobs, from anywhere": lambda: f"/v1/jobs?status=failed&after={random.choice(ids)}",
            "read one job": lambda: f"/v1/jobs/{random.choice(ids)}",
            "the longest curve, thinned to 500": lambda: f"/v1/jobs/{ids[0]}/metrics?name={CURVES[0]}",
            "that job's five curves, thinned": lambda: f"/v1/jobs/{ids[0]}/metrics",
        }
        with running_api(settings, arguments.database_url) as http:
            results = {name: measure(http, path, arguments.requests) for name, path in paths.items()}
    print(
        f"{arguments.jobs:,} jobs, {arguments.points:,} points, {'PostgreSQL' if arguments.database_url else 'SQLite'}"
    )
    print(f"{'request':<36}{'median ms':>10}{'p95 ms':>10}")
    for name, (median, p95) in results.items():
        print(f"{name:<36}{median:>10.1f}{p95:>10.1f}")
    sys.exit(any(p95 > TARGET_MS for _, p95 in results.values()))


if __name__ == "__main__":
    main()
