"""The whole platform as real processes, on SQLite or on a private PostgreSQL and Redis."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from prefloop.cli.launcher import Platform, running_platform
from prefloop.client import Client
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from tests.support.servers import NO_COMPILER, Postgres, Redis, trainers_on


@dataclass
class Stack:
    platform: Platform
    client: Client
    store: Store
    postgres: Postgres | None
    redis: Redis | None

    def process(self, name):
        """`api`, `reward-server` or `worker-1`. The launcher starts it again if it is killed."""
        return psutil.Process(self.platform.children[name].pid)

    def worker_of(self, job_id):
        (pid,) = [worker.pid for worker in self.client.list_workers() if job_id in worker.jobs]
        return psutil.Process(pid)

    def trainers(self):
        return trainers_on(self.platform.home)


@contextmanager
def running_stack(home, *, embedded=True, workers=1, reward_server=True, **settings):
    """`settings` become PREFLOOP_* variables, such as `model_dirs=folder`."""
    with ExitStack() as opened:
        postgres = redis = None
        if not embedded:
            postgres, redis = opened.enter_context(Postgres()), opened.enter_context(Redis())
            settings |= {"database_url": postgres.create_database(), "broker_url": redis.url}
        environment = NO_COMPILER | {f"PREFLOOP_{name.upper()}": str(value) for name, value in settings.items()}
        launch = running_platform(home, workers=workers, reward_server=reward_server, environment=environment)
        platform = opened.enter_context(launch)
        client = opened.enter_context(Client(platform.url, platform.reward_url, settings.get("api_key"), retries=12))
        shared = {name: settings[name] for name in settings.keys() & {"database_url", "broker_url", "lease_seconds"}}
        store = Store.open(JobSettings(home=home, **shared))
        opened.callback(store.close)
        yield Stack(platform, client, store, postgres, redis)
