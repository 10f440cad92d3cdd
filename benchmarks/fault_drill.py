"""Kill the platform's processes at random while it works through a stream of jobs, and count what is lost.

python -m benchmarks.fault_drill --jobs 20 --kills 200

Each service has a network namespace and a home of its own, so this needs root, PostgreSQL, Redis and SeaweedFS. A job
is lost unless it succeeds once, with one model version, each metric step once, and exactly the weights of a run that
nothing disturbed. The models are tiny, so nearly all of the time goes to starting trainers.
"""

import argparse
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from prefloop.client import Client
from prefloop.errors import Unavailable
from prefloop.spec.records import ENDED, Job
from tests.support.cluster import KEY, Cluster, running_cluster
from tests.support.tiny import tiny_model

# A kind, its steps and its resources.
SHAPES = {
    "rm": ("reward_model", 300, {}),
    "rm-fsdp": ("reward_model", 100, {"nodes": 2, "strategy": "fsdp"}),
    "kto": ("kto", 200, {}),
    "ppo": ("ppo", 80, {}),
    "dpo-ddp": ("dpo", 150, {"nodes": 2}),
}
VICTIMS = {"trainer": 8, "worker": 8, "api": 2, "reward-server": 1, "bucket": 1}
PAIRS = [{"prompt": f"Film {number}:", "chosen": f" good {number}", "rejected": " bad"} for number in range(64)]
REQUEUED = ("worker_lost", "trainer_crashed")
FREE_WORKER_SECONDS = 3

Spec = dict[str, Any]


@dataclass(frozen=True)
class Kill:
    victim: str
    at: datetime
    job: Job | None = None


def job_spec(shape: str, name: str, base: Path, dataset: str) -> Spec:
    kind, steps, resources = SHAPES[shape]
    train = {"max_steps": steps, "batch_size": 2, "save_every": 5, "learning_rate": 1e-3}
    data = {"train": dataset, "eval_fraction": 0}
    spec = {"kind": kind, "name": name, "model": {"base": str(base)}, "data": data, "train": train}
    if kind == "ppo":
        spec |= {"rewards": [{"model": "unbroken-rm"}], "generation": {"max_new_tokens": 4}}
    return spec | {"resources": resources}


def kill_one(cluster: Cluster, running: list[Job], chance: random.Random) -> Kill | None:
    """None if the process that was drawn is not there just now. A service is started again at once."""
    (victim,) = chance.choices(list(VICTIMS), list(VICTIMS.values()))
    if victim == "bucket":
        if any(thread.name == "bucket-start" for thread in threading.enumerate()):
            return None
        cluster.bucket.stop()
        threading.Thread(target=cluster.bucket.start, name="bucket-start").start()
        return Kill(victim, datetime.now(UTC))
    if victim in ("api", "reward-server"):
        job, host = None, cluster.api if victim == "api" else cluster.reward_server
    elif (
        not running
        or None in (nodes := cluster.nodes_of(job := chance.choice(running)))
        or not all(each.trainers() for each in nodes)
    ):
        return None
    else:
        host = chance.choice(nodes)
    at = datetime.now(UTC)
    if victim == "trainer":
        with suppress(psutil.Error, IndexError):
            host.trainers()[-1 if job and job.spec["resources"]["nodes"] > 1 else 0].kill()
            return Kill(victim, at, job)
        return None
    host.kill()
    host.start()
    return Kill(victim, at, job)


def drill(
    cluster: Cluster, stream: Iterator[Spec], planned: int, count: int, chance: random.Random
) -> tuple[list[Job], list[Kill]]:
    """Kills are spread over the work rather than over time, so that a fast machine meets as many as a slow one."""
    due = sorted(chance.uniform(0, 0.85) for _ in range(count))
    specs = list(islice(stream, planned))
    jobs: list[Job] = []
    kills: list[Kill] = []
    while len(jobs) < len(specs) or any(job.status not in ENDED for job in jobs):
        time.sleep(chance.uniform(0.2, 0.6))
        with suppress(Unavailable):
            steps = {job.id: job.progress.step for job in jobs}
            jobs = refreshed(cluster, jobs, specs)
            done = sum(job.progress.step / job.spec["train"]["max_steps"] for job in jobs) / planned
            if len(jobs) == len(specs) and done > 0.85 and len(kills) < count:  # the work must outlast the kills
                specs.append(next(stream))
            # Mostly while it trains, and sometimes while it starts.
            running = [job for job in jobs if job.status == "running"]
            running = [job for job in running if job.progress.step > steps.get(job.id, 0) or chance.random() < 0.01]
            is_due = len(kills) < count and done >= due[len(kills)]
            if is_due and running and (kill := kill_one(cluster, running, chance)):
                kills.append(kill)
                print(f"{kill.at:%X} {done:4.0%} done: kill {len(kills)} of {count} hit the {kill.victim}", flush=True)
    return jobs, kills


def refreshed(cluster: Cluster, jobs: list[Job], specs: list[Spec]) -> list[Job]:
    """With the next one, if that still leaves a worker free."""
    jobs = [job if job.status in ENDED else cluster.client.get_job(job) for job in jobs]
    for spec in specs[len(jobs) :][:1]:
        wanted = [spec, *(job.spec for job in jobs if job.status not in ENDED)]
        if sum(each["resources"].get("nodes", 1) for each in wanted) < len(cluster.workers):
            jobs.append(cluster.client.submit(spec, idempotency_key=spec["name"]))
    return jobs


def problems(cluster: Cluster, job: Job, unbroken: Job) -> list[str]:
    if job.status != "succeeded":
        return [f"{job.status}: {job.error}"]
    client = cluster.client
    codes = Counter(event.code for event in client.events(job))
    curves = [{name: each.steps for name, each in client.metrics(run).items()} for run in (job, unbroken)]
    weights = [{name: each.tobytes() for name, each in cluster.weights(run.name).items()} for run in (job, unbroken)]
    checks = {
        "finished more than once": codes["succeeded"] == 1,
        "has not exactly one version": codes["published"] == len(client.get_model(job.name).versions) == 1,
        "has other metric steps": curves[0] == curves[1],
        "has other weights": weights[0] and weights[0] == weights[1],
    }
    return [problem for problem, holds in checks.items() if not holds]


def recovery_seconds(cluster: Cluster, kill: Kill, kills: list[Kill]) -> float | None:
    """Until the next attempt has trained for five steps and stored a checkpoint.

    None where the job had to wait for a worker, or met another fault first.
    """
    assert kill.job is not None
    events = [each for each in cluster.client.events(kill.job) if each.created_at > kill.at]
    queued = next((each for each in events if each.code in REQUEUED), None)
    started = next((each for each in events if each.code == "started"), None)
    if not queued or not started or (started.created_at - queued.created_at).total_seconds() > FREE_WORKER_SECONDS:
        return None
    saved = next((each for each in events if each.code == "checkpoint_saved" and each.attempt >= started.attempt), None)
    if saved is None or saved.attempt != started.attempt:
        return None
    if any(each.victim == "bucket" and kill.at < each.at < saved.created_at for each in kills):
        return None
    return (saved.created_at - kill.at).total_seconds()


def report(cluster: Cluster, jobs: list[Job], unbroken: dict[str, Job], kills: list[Kill]) -> int:
    lost = {job.id: found for job in jobs if (found := problems(cluster, job, unbroken[job.name.partition(".")[0]]))}
    for job_id, found in lost.items():
        print(f"LOST {job_id}: {'; '.join(found)}")
    print(f"kills: {len(kills)} {dict(Counter(kill.victim for kill in kills))}")
    print(f"jobs: {len(jobs)}, in {sum(job.attempt for job in jobs)} attempts")
    waits = defaultdict(list)
    for kill in kills:
        if kill.job and (seconds := recovery_seconds(cluster, kill, kills)):
            for group in ("any", f"a {kill.victim}, nodes: {kill.job.spec['resources']['nodes']}"):
                waits[group].append(seconds)
    for group, own in sorted(waits.items()):
        figures = f"median {median(own):.1f} s, most {max(own):.1f} s ({len(own)} kills)"
        print(f"from the death of {group} to a new checkpoint: {figures}")
    strays = cluster.trainers()
    print(f"jobs lost: {len(lost)}; trainers left running: {len(strays)}")
    return len(lost) + len(strays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--workers", type=int, default=5)
    parser.add_argument("--lease-seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    folder, started = Path(tempfile.mkdtemp(prefix="prefloop-drill-")), time.monotonic()
    print(f"The homes and logs are in {folder}.")
    base = tiny_model(folder / "base")
    # Random kills can hit a job more often before its next checkpoint than the default allows.
    settings = {"lease_seconds": options.lease_seconds, "model_dirs": folder, "max_retries": 20}
    with running_cluster(folder, workers=options.workers, **settings) as cluster:
        client, dataset = cluster.client, cluster.client.upload(PAIRS).id
        first = client.submit(job_spec("rm", "unbroken-rm", base, dataset))
        others = [
            client.submit(job_spec(shape, f"unbroken-{shape}", base, dataset), after=[first])
            for shape in SHAPES
            if shape != "rm"
        ]
        unbroken = {
            shape: client.wait(job, progress=False) for shape, job in zip(SHAPES, [first, *others], strict=True)
        }
        specs = (job_spec(shape, f"{shape}.{index}", base, dataset) for index, shape in enumerate(cycle(SHAPES)))
        with Client(cluster.api.url, api_key=KEY, retries=0) as impatient:  # a client's pauses would be spent unharmed
            jobs, kills = drill(
                replace(cluster, client=impatient), specs, options.jobs, options.kills, random.Random(options.seed)
            )
        time.sleep(20)  # for what was killed last to be back
        faults = report(cluster, jobs, unbroken, kills)
    print(f"took {time.monotonic() - started:.0f} s")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
