"""A real API on a free loopback port, and jobs that are moved along through the store instead of by a worker."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import numpy as np
import safetensors.numpy
import uvicorn

from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.checkpoints import record_checkpoint
from prefloop.jobs.queue.endings import end_failed, end_succeeded
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.leases import claim_job, holding, releasing
from prefloop.jobs.queue.metrics import append_metrics
from prefloop.jobs.queue.outputs import record_artifact
from prefloop.jobs.registry.publications import publish_checkpoint
from prefloop.jobs.store import Store
from prefloop.jobs.workers import WorkerIdentity, report_in
from prefloop.serving.server import Server, listen
from prefloop.spec.records import Device, JobError, JobResult
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import BaseRef, Manifest, TextFormat
from prefloop_api.app import create_app
from prefloop_api.settings import ApiSettings
from tests.support.databases import with_migrated_database
from tests.support.datasets import json_lines
from tests.support.manifests import write_manifest

PAIRS = [{"prompt": f"Question {n}?", "chosen": f"A good answer, {n}.", "rejected": "No."} for n in range(6)]
WEIGHTS = safetensors.numpy.save({"weight": np.arange(1_280_003).astype(np.uint8)})
WORKER = WorkerIdentity("worker-1", "trainbox", 1, [Device(id="cpu", name="A CPU")])


def spec_for(dataset, **fields):
    return {"kind": "reward_model", "name": "rm", "model": {"base": "owner/base"}, "data": {"train": dataset}} | fields


@dataclass
class Api:
    url: str
    http: httpx.Client
    store: Store

    def upload(self, rows=PAIRS):
        content = json_lines(rows)
        return self.http.post("/v1/datasets", files={"file": ("rows.jsonl", content)}).raise_for_status().json()["id"]

    def submit(self, **fields):
        return self.http.post("/v1/jobs", json=spec_for(self.upload(), **fields)).raise_for_status().json()["id"]

    def start(self, **fields):
        """Submit a job and take it, as a worker would."""
        self.submit(**fields)
        return Run(self.store)

    def publish(self, name="rm", kind="reward_model"):
        return self.start(name=name).succeed(kind)


@contextmanager
def running_api(settings, *, port=0, **overrides):
    """Its reward URL is a port that is held and never listened on, unless `overrides` names another."""
    with socket.socket() as nobody, listen("127.0.0.1", port, has_key=False) as listener:
        nobody.bind(("127.0.0.1", 0))
        overrides.setdefault("reward_url", f"http://127.0.0.1:{nobody.getsockname()[1]}")
        app = create_app(with_migrated_database(ApiSettings(**dict(settings) | {"lease_seconds": 600} | overrides)))
        server = Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, kwargs={"sockets": [listener]}, daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Authorization": f"Bearer {overrides['api_key']}"} if "api_key" in overrides else {}
        thread.start()
        try:
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                http.get("/readyz").raise_for_status()
                yield Api(url, http, app.state.store)
        finally:
            app.state.draining.set()
            server.should_exit = True
            thread.join()


class Run:
    """An attempt at the next queued job."""

    def __init__(self, store):
        self.store = store
        report_in(store, WORKER)
        self.lease = claim_job(store, WORKER)
        self.job_id = self.lease.job_id
        self.folder = store.layout.attempt(self.job_id, self.lease.attempt)
        self.folder.artifacts.mkdir(parents=True)

    def event(self, message, level="info", code="note", **data):
        with holding(self.store, self.lease) as (connection, _):
            add_event(connection, self.job_id, code, message, level=level, data=data)

    def report(self, step, metrics):
        with holding(self.store, self.lease) as (connection, _):
            append_metrics(connection, self.job_id, [(step, metrics)])

    def train(self, steps, **figures):
        progress = {"step": steps, "total_steps": 2 * steps, "eta_seconds": 75, "loss": 1 / steps} | figures
        with holding(self.store, self.lease) as (connection, _):
            append_metrics(connection, self.job_id, [(n, {"train/loss": 1 / n, "lr": 1}) for n in range(1, steps + 1)])
            connection.execute(jobs.update().filter_by(id=self.job_id).values(progress=progress))

    def log(self, content, node=0):
        with self.folder.node_log(node).open("ab") as log:
            log.write(content)

    def artifact(self, name, content, step=1):
        (self.folder.artifacts / name).write_bytes(content)
        with holding(self.store, self.lease) as (connection, _):
            record_artifact(connection, self.job_id, self.lease.attempt, name, step)

    def table(self, name, step, rows):
        content = {"columns": list(rows[0]), "rows": [list(row.values()) for row in rows]}
        self.artifact(f"{name}-step-{step}.json", json.dumps(content).encode(), step)

    def checkpoint(self, step, kind="reward_model"):
        folder = checkpoint_model(self.folder.checkpoint(step))
        manifest = Manifest(
            kind=kind,
            weights="full",
            base=BaseRef(origin="hub", name="owner/base"),
            text_format=TextFormat(mode="plain"),
            max_length=64,
            dtype="float32",
            step=step,
            metrics={"accuracy": 0.75},
        )
        write_manifest(folder, manifest)
        (folder / "model.safetensors").write_bytes(WEIGHTS)
        with holding(self.store, self.lease) as (connection, _):
            record_checkpoint(self.store, connection, self.job_id, self.lease.attempt, step, None)

    def succeed(self, kind="reward_model"):
        self.checkpoint(100, kind)
        version = publish_checkpoint(self.store, self.job_id)
        self.end(model=version.id, metrics=version.metrics)
        return version.id

    def end(self, **result):
        with releasing(self.store, self.lease) as (connection, _):
            end_succeeded(connection, self.job_id, JobResult(**result))

    def fail(self, message, code="training_failed"):
        with releasing(self.store, self.lease) as (connection, _):
            end_failed(connection, self.job_id, JobError(code=code, message=message))
