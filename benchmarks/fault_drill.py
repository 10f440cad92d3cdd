"""Kill the platform's processes at random while it works through a queue of jobs, and count what is lost.

python -m benchmarks.fault_drill --jobs 20 --kills 50 [--services]

A job is lost unless it succeeds once, with one model version, each metric step once, and exactly the weights of a
run that nothing disturbed. The models are tiny, so nearly all of the time goes to starting trainers.
"""

import argparse
import hashlib
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from safetensors.numpy import load_file

from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.metrics import get_metrics
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.registry.versions import list_versions
from prefloop.jobs.workers import list_workers
from prefloop.spec.records import ENDED, Job
from tests.support.platform import Stack, running_stack
from tests.support.tiny import tiny_model

KINDS = ("reward_model", "kto", "ppo")
VICTIMS = {"trainer": 4, "worker": 4, "api": 1, "reward-server": 1}
PAIRS = [{"prompt": f"Film {number}:", "chosen": f" good {number}", "rejected": " bad"} for number in range(64)]


@dataclass(frozen=True)
class Kill:
    victim: str
    at: datetime
    job_id: str | None


def job_spec(kind: str, name: str, base: Path, dataset: str) -> dict[str, Any]:
    train = {"max_steps": 200, "batch_size": 2, "save_every": 10, "learning_rate": 1e-3}
    data = {"train": dataset, "eval_fraction": 0}
    spec = {"kind": kind, "name": name, "model": {"base": str(base)}, "data": data, "train": train}
    if kind == "ppo":
        train["max_steps"] = 80
        spec |= {"rewards": [{"model": "unbroken-reward_model"}], "generation": {"max_new_tokens": 4}}
    return spec


def weights_digest(stack: Stack, job: Job) -> str:
    digest = hashlib.sha256()
    for file in sorted(stack.store.layout.model_version(job.name, 1).rglob("*.safetensors")):
        for _, array in sorted(load_file(file).items()):
            digest.update(array.tobytes())
    return digest.hexdigest()


def kill_one(stack: Stack, chance: random.Random) -> Kill | None:
    """None if the process that was drawn is not there just now."""
    (victim,) = chance.choices(list(VICTIMS), list(VICTIMS.values()))
    alive = {child.pid for child in stack.platform.children.values()}
    job_id = None
    with suppress(psutil.Error, IndexError):
        if victim in ("trainer", "worker"):
            worker = chance.choice([each for each in list_workers(stack.store) if each.jobs and each.pid in alive])
            job_id, process = worker.jobs[0], psutil.Process(worker.pid)
            process = process.children()[0] if victim == "trainer" else process
        elif pid := stack.platform.children[victim].pid:
            process = psutil.Process(pid)
        else:
            return None
        process.kill()
        return Kill(victim, datetime.now(UTC), job_id)
    return None


def drill(stack: Stack, job_ids: list[str], count: int, chance: random.Random) -> list[Kill]:
    """Kills are spread over the work rather than over time, so that a fast machine meets as many as a slow one."""
    due = sorted(chance.uniform(0, 0.9) for _ in range(count))
    kills: list[Kill] = []
    while True:
        jobs = [get_job(stack.store, job_id) for job_id in job_ids]
        if all(job.status in ENDED for job in jobs):
            return kills
        done = sum(job.progress.step / job.spec["train"]["max_steps"] for job in jobs) / len(jobs)
        if len(kills) < count and done >= due[len(kills)] and (kill := kill_one(stack, chance)):
            kills.append(kill)
            print(f"{done:4.0%} done: kill {len(kills)} of {count} hit the {kill.victim}", flush=True)
        time.sleep(chance.uniform(0.2, 0.8))


def problems(stack: Stack, job: Job, unbroken: Job) -> list[str]:
    if job.status != "succeeded":
        return [f"{job.status}: {job.error}"]
    codes = Counter(event.code for event in list_events(stack.store, job.id, limit=100_000).data)
    curves = [
        {each.name: each.steps for each in get_metrics(stack.store, run.id, max_points=None)} for run in (job, unbroken)
    ]
    checks = {
        "finished more than once": codes["succeeded"] == 1,
        "has not exactly one version": len(list_versions(stack.store, name=job.name).data) == 1,
        "has other metric steps": curves[0] == curves[1],
        "has other weights": weights_digest(stack, job) == weights_digest(stack, unbroken),
    }
    return [problem for problem, holds in checks.items() if not holds]


def seconds_until(stack: Stack, kill: Kill, code: str) -> float | None:
    events = list_events(stack.store, kill.job_id or "", limit=100_000).data
    later = [event.created_at for event in events if event.code == code and event.created_at > kill.at]
    return (later[0] - kill.at).total_seconds() if later else None


def report(stack: Stack, jobs: list[Job], unbroken: dict[str, Job], kills: list[Kill]) -> int:
    lost = {job.id: found for job in jobs if (found := problems(stack, job, unbroken[job.kind]))}
    for job_id, found in lost.items():
        print(f"LOST {job_id}: {'; '.join(found)}")
    print(f"kills: {len(kills)} {dict(Counter(kill.victim for kill in kills))}")
    print(f"jobs: {len(jobs)}, in {sum(job.attempt for job in jobs)} attempts")
    for code, label in (("worker_lost", "queued again"), ("started", "running again (with any wait for a worker)")):
        waits = [seconds_until(stack, kill, code) for kill in kills if kill.victim == "worker"]
        if known := [wait for wait in waits if wait is not None]:
            print(f"a killed worker's job was {label} after: median {median(known):.1f} s, most {max(known):.1f} s")
    strays = stack.trainers()
    print(f"jobs lost: {len(lost)}; trainers left running: {len(strays)}")
    return len(lost) + len(strays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--lease-seconds", type=float, default=30)
    parser.add_argument("--services", action="store_true", help="use a private PostgreSQL and Redis, not SQLite")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    folder, started = Path(tempfile.mkdtemp(prefix="prefloop-drill-")), time.monotonic()
    print(f"The home, with the logs, is {folder}.")
    base = tiny_model(folder / "base")
    settings = {"workers": options.workers, "lease_seconds": options.lease_seconds, "model_dirs": folder}
    with running_stack(folder, embedded=not options.services, **settings) as stack:
        client, dataset = stack.client, stack.client.upload(PAIRS).id
        kinds = [KINDS[number % len(KINDS)] for number in range(options.jobs)]
        unbroken = {
            kind: client.wait(client.submit(job_spec(kind, f"unbroken-{kind}", base, dataset)), progress=False)
            for kind in dict.fromkeys(kinds)
        }
        job_ids = [client.submit(job_spec(kind, f"job-{index}", base, dataset)).id for index, kind in enumerate(kinds)]
        kills = drill(stack, job_ids, options.kills, random.Random(options.seed))
        time.sleep(1)
        faults = report(stack, [get_job(stack.store, job_id) for job_id in job_ids], unbroken, kills)
    print(f"took {time.monotonic() - started:.0f} s")
    sys.exit(1 if faults or len(kills) < options.kills else 0)


if __name__ == "__main__":
    main()
