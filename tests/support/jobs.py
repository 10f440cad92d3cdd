"""Jobs and checkpoints for tests of the store and the supervisor, which need no model."""

from sqlalchemy import update

from prefloop.files import staged_folder
from prefloop.jobs.db import tables
from prefloop.jobs.db.database import Now
from prefloop.jobs.queue.checkpoints import record_checkpoint
from prefloop.jobs.queue.endings import end_failed, end_succeeded
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job, holding, releasing
from prefloop.jobs.queue.transitions import submit_job
from prefloop.jobs.registry.datasets import create_dataset
from prefloop.jobs.registry.publications import publish_checkpoint
from prefloop.jobs.workers import WorkerIdentity
from prefloop.spec.kinds import parse_spec
from prefloop.spec.records import Device, JobError, JobResult
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import BaseRef, Manifest, TextFormat
from tests.support.datasets import store_rows
from tests.support.manifests import write_manifest

PAIR = {"prompt": "Say hello.", "chosen": "Hello.", "rejected": "No."}


def spec(**fields):
    return parse_spec({"kind": "reward_model", "model": {"base": "a/b"}, "data": {"train": {"hub": "c/d"}}} | fields)


def submit(store, **fields):
    return submit_job(store, spec(**fields))


def upload(store, rows=(PAIR,), **options):
    dataset_id = store_rows(store.settings, list(rows))
    report = StoredDataset(store.layout.dataset(dataset_id)).report
    return create_dataset(store, dataset_id, "rows.jsonl", report, **options)


def worker(name="worker_1", devices=1):
    return WorkerIdentity(name, "localhost", 1, [Device(id="cpu", name="CPU")] * devices)


def start(store, **fields):
    """Submit a job and claim it."""
    job = submit(store, **fields)
    lease = claim_job(store, worker())
    assert lease.job_id == job.id
    return lease


def succeed(store, lease):
    with releasing(store, lease) as (connection, job):
        end_succeeded(connection, job.id, JobResult(model=None, metrics={}))


def fail(store, lease, message="The data is wrong."):
    with releasing(store, lease) as (connection, job):
        end_failed(connection, job.id, JobError(code="invalid_data", message=message))


def expire_lease(store, job_id):
    with store.database.write() as connection:
        connection.execute(update(tables.jobs).filter_by(id=job_id).values(lease_expires_at=Now() - 1))


def write_checkpoint(folder, step, base="a/b"):
    reference = BaseRef(origin="published" if "@" in base else "hub", name=base)
    manifest = Manifest(
        kind="reward_model",
        weights="lora",
        base=reference,
        text_format=TextFormat(mode="plain"),
        max_length=64,
        dtype="float32",
        step=step,
        metrics={"accuracy": step / 100},
    )
    with staged_folder(folder) as staging:
        write_manifest(checkpoint_model(staging), manifest)
        (checkpoint_model(staging) / "weights").write_text(f"step {step}")


def save_checkpoint(store, lease, step, best_step=None, base="a/b"):
    folder = store.layout.attempt(lease.job_id, lease.attempt).checkpoint(step)
    write_checkpoint(folder, step, base)
    with holding(store, lease) as (connection, job):
        record_checkpoint(store, connection, job.id, job.attempt, step, best_step)
    return folder


def publish(store, name, base="a/b"):
    lease = start(store, name=name, model={"base": base})
    save_checkpoint(store, lease, 1, base=base)
    succeed(store, lease)
    return publish_checkpoint(store, lease.job_id)


def event_codes(store, job_id):
    return [event.code for event in list_events(store, job_id, limit=10_000).data]
