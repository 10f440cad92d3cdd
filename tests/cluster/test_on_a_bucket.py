"""The API, workers and a reward server that share only a database and a bucket."""

import itertools
import threading
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file

from prefloop.client import Client
from prefloop.errors import NotFound, Unavailable
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.store import Store
from prefloop.settings import Settings
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.supervisor import Supervisor
from tests.support.api import running_api
from tests.support.jobs import worker
from tests.support.relay import Relay
from tests.support.reward_server import running_reward_server
from tests.support.servers import NO_COMPILER, wait_until
from tests.support.supervised import run_attempt
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]

PAIRS = pair_rows(64, per_prompt=1)
REVERSED = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in PAIRS]


class Hosts:
    """Every attempt runs on a new worker, with an empty home."""

    def __init__(self, folder, url, relay, cleanup):
        self.folder, self.relay, self._cleanup, self._homes = folder, relay, cleanup, itertools.count()
        self._shared = {"storage_url": url, "model_dirs": [folder], "storage_cache_size": 1}
        self._database = {"database_url": f"sqlite:///{folder / 'prefloop.db'}", "lease_seconds": 600}
        rewards = cleanup.enter_context(running_reward_server(Settings(home=folder / "rewards", **self._shared)))
        self._shared["reward_url"] = rewards
        api = cleanup.enter_context(running_api(Settings(home=folder / "api"), **self._shared, **self._database))
        self.storage = api.store.storage
        self.client = cleanup.enter_context(Client(api.url, rewards, retries=0))
        self.base = str(tiny_model(folder / "base"))

    def new_worker(self, **options):
        home = self.folder / f"worker-{next(self._homes)}"
        store = Store.open(WorkerSettings(home=home, **self._shared, **self._database, **options))
        return self._cleanup.enter_context(closing(store))

    def submit(self, rows=PAIRS[:32], train=(), **fields):
        options = {"batch_size": 16, "learning_rate": 5e-3, "max_steps": 8, "schedule": "constant"} | dict(train)
        data = {"train": self.client.upload(rows).id, "eval": self.client.upload(PAIRS[32:]).id}
        spec = {"kind": "reward_model", "name": "rm", "model": {"base": self.base}, "data": data, "train": options}
        return self.client.submit(spec | fields)

    def run(self, **options):
        return run_attempt(self.new_worker(), **options)

    def keys(self, prefix):
        return [each["path"] for each in self.storage.objects.under(prefix)]

    def codes(self, job):
        return [event.code for event in self.client.events(job)]

    def scorer(self, name):
        return self.client.rewards.score(name, [{"prompt": "Q", "response": "good"}]).model


@pytest.fixture
def hosts(s3, bucket_url, tmp_path, monkeypatch):
    with ExitStack() as cleanup:
        relay = cleanup.enter_context(Relay(s3.host, s3.port))
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield Hosts(tmp_path, bucket_url, relay, cleanup)


def test_a_job_moves_between_workers_passes_the_gate_is_served_and_is_deleted_whole(hosts, tmp_path):
    client = hosts.client
    hosts.submit(REVERSED[:32], promote={"alias": "prod"})
    hosts.run()
    assert hosts.scorer("rm@prod") == "rm@1"

    job = hosts.submit(promote={"alias": "prod"}, train={"save_every": 2, "keep_checkpoints": 2})
    assert hosts.run(shut_down_after=4).status == "queued"
    damaged = next(key for key in hosts.keys(f"jobs/{job.id}/attempt-1/checkpoints/step-4") if "state." in key)
    hosts.storage.objects.put(damaged, hosts.storage.objects.get(damaged)[:-1] + b"!")
    assert hosts.run().result.promotion.moved
    assert {"bad_checkpoint", "comparing"} <= set(hosts.codes(job))
    assert hosts.scorer("rm@prod") == hosts.scorer("rm") == "rm@2"
    steps = [each.step for each in client.list_checkpoints(job) if each.metrics]
    indexes = [key for key in hosts.keys(f"jobs/{job.id}") if key.endswith(".index.json")]
    assert 8 in steps and len(indexes) == len(client.list_checkpoints(job)) and damaged in hosts.keys("jobs")

    hosts.submit(name="child", model={"base": "rm@prod", "lora": {"r": 2}}, train={"max_steps": 1})
    assert hosts.run().pins == {"model.base": "rm@2"} and hosts.scorer("child") == "child@1"
    merged, base = (client.download_model(name, tmp_path / name) for name in ("child", "rm"))
    assert transformers.AutoModelForSequenceClassification.from_pretrained(merged).num_labels == 1
    gaps = [
        np.abs(a - b).max()
        for a, b in zip(*(load_file(each / "model.safetensors").values() for each in (merged, base)), strict=True)
    ]
    assert 0 < max(gaps) < 0.1
    assert not list(tmp_path.glob("api/**/*.safetensors")) and not list(tmp_path.glob("worker-*/*/*/*/*/*"))

    client.rollback("rm", "prod")
    assert hosts.scorer("rm@prod") == "rm@1"
    client.delete_model("child")
    with pytest.raises(NotFound):
        hosts.scorer("child@1")
    client.delete_job(job)
    client.delete_dataset(job.spec["data"]["train"])
    assert not any(job.id in key or job.spec["data"]["train"] in key or "child" in key for key in hosts.keys(""))


def test_during_an_outage_scoring_goes_on_and_nothing_is_half_done(hosts):
    client = hosts.client
    job = hosts.submit(train={"max_steps": 1})
    hosts.run()
    assert hosts.scorer("rm") == "rm@1"
    datasets = len(client.list_datasets())
    hosts.relay.refuse()
    time.sleep(hosts.storage.stale_seconds)
    assert hosts.scorer("rm") == "rm@1"
    for call in (lambda: client.upload(PAIRS), lambda: client.delete_model("rm"), lambda: client.logs(job)):
        with pytest.raises(Unavailable, match="bucket"):
            call()
    assert len(client.list_datasets()) == datasets and client.get_version("rm").id == "rm@1"


def test_a_trainer_waits_an_outage_out_and_after_a_longer_one_the_job_is_resumed(hosts, monkeypatch):
    for name, value in NO_COMPILER.items():
        monkeypatch.setenv(name, value)
    client, store = hosts.client, hosts.new_worker(storage_wait_seconds=6, max_retries=0)
    job = hosts.submit(train={"max_steps": 60, "save_every": 1, "batch_size": 2, "eval_every": 60})
    supervisor = Supervisor(store, store.settings, worker().devices, threading.Event())
    thread = threading.Thread(target=supervisor.run, args=(claim_job(store, worker()),), daemon=True)
    thread.start()
    saved = lambda: hosts.codes(job).count("checkpoint_saved")  # noqa: E731
    wait_until(saved)
    hosts.relay.refuse()
    wait_until(lambda: "storage_waiting" in hosts.codes(job))
    before = saved()
    hosts.relay.mend()
    wait_until(lambda: saved() > before + 1)
    hosts.relay.refuse()
    thread.join()
    job = client.get_job(job)
    assert (job.status, job.attempt, job.error.code) == ("failed", 1, "storage_unavailable")

    hosts.relay.mend()
    hosts.storage.objects.reach(60)
    wait_until(lambda: "The job failed." in client.logs(job), what="the log's end")
    client.resume(job)
    assert hosts.run().status == "succeeded"
    assert client.metrics(job)["train/loss"].steps == list(range(1, 61))
