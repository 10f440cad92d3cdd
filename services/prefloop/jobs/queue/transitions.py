"""What a user does to a job: submit, cancel, resume, delete."""

from collections.abc import Container
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from prefloop.errors import Conflict, InvalidInput, SpecError
from prefloop.jobs.db.database import AnyRow, Now, digest, new_id, reused_key
from prefloop.jobs.db.tables import datasets, jobs
from prefloop.jobs.queue.checkpoints import checkpoint_rows, forget_after
from prefloop.jobs.queue.endings import end_cancelled, fail_dependents
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.needs import refuse_if_needed, set_needs, version_statuses
from prefloop.jobs.queue.queries import job_row, read_job, unmet_jobs
from prefloop.jobs.store import Store
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import KINDS, dataset_kinds, parse_spec
from prefloop.spec.records import ENDED, Job, JobProgress


def submit_job(store: Store, spec: JobSpec, *, idempotency_key: str | None = None) -> Job:
    """Queue a job. A key that was used before returns the job that it made then."""
    with store.database.write() as connection:
        if idempotency_key is not None and (earlier := _submitted(store, connection, spec, idempotency_key)):
            return earlier
        _check_references(connection, spec)
        job_id = _insert(connection, spec, idempotency_key)
        add_event(connection, job_id, "queued", "The job is queued.")
        for row in unmet_jobs(connection, [job_id])[job_id]:
            if row.status in ENDED:
                fail_dependents(connection, row.id)
        job = read_job(store, connection, job_id)
    store.broker.wake(spec.resources.devices)
    return job


def find_submitted(store: Store, spec: JobSpec, idempotency_key: str) -> Job | None:
    """The job that this key has made, so that a repeated request need not pass its checks again."""
    with store.database.read() as connection:
        return _submitted(store, connection, spec, idempotency_key)


def check_references(store: Store, spec: JobSpec) -> None:
    """What `submit_job` checks: that the uploaded datasets and the jobs in `after` exist, and that the kinds fit.

    Feedback is left out, since its snapshots become datasets only once all checks have passed.
    """
    with store.database.read() as connection:
        _check_references(connection, spec, unchecked=spec.data.feedback_sources())


def cancel_job(store: Store, job_id: str) -> Job:
    """A queued job is cancelled at once. A running one is asked to save a checkpoint, and follows in seconds."""
    with store.database.write() as connection:
        job = job_row(connection, job_id, lock=True)
        if job.status in ("succeeded", "failed"):
            raise Conflict(f"{job_id} has already {job.status}, so there is nothing to cancel.", code="job_ended")
        if job.status == "queued":
            end_cancelled(connection, job_id)
        elif job.status == "running" and job.cancel_requested_at is None:
            connection.execute(update(jobs).filter_by(id=job_id).values(cancel_requested_at=Now()))
            add_event(connection, job_id, "cancel_requested", "The job was asked to save a checkpoint and stop.")
        return read_job(store, connection, job_id)


def resume_job(
    store: Store,
    job_id: str,
    *,
    max_steps: int | None = None,
    from_step: int | None = None,
    devices: int | None = None,
    nodes: int | None = None,
    strategy: str | None = None,
) -> Job:
    """Queue a cancelled or failed job again, or train a succeeded one further. Its `result` stays until it has another.

    `from_step` gives up the checkpoints after that step. `devices`, `nodes` and `strategy` go in `resources`.
    """
    given_up = []
    with store.database.write() as connection:
        row = job_row(connection, job_id, lock=True)
        _check_resumable(row, max_steps)
        document = row.spec if max_steps is None else row.spec | {"train": row.spec["train"] | {"max_steps": max_steps}}
        resources = {
            name: value for name, value in (("devices", devices), ("nodes", nodes), ("strategy", strategy)) if value
        }
        document = document | {"resources": document["resources"] | resources}
        spec = parse_spec(document)
        _check_still_there(connection, row, spec)
        cleared = dict.fromkeys(("error", "finished_at", "cancel_requested_at"))
        if max_steps or from_step is not None:
            cleared["trained"] = None
        goal = f", to train for {max_steps} steps in all" if max_steps else ""
        if from_step is not None:
            _check_from_step(connection, row, from_step)
            given_up = forget_after(store, connection, job_id, from_step)
            goal = f" from step {from_step}, without its later checkpoints{goal}"
        values = {"status": "queued", "spec": document, "retries": 0, "run_seconds": 0, "woken_at": Now(), **cleared}
        values |= {"devices": spec.resources.devices, "nodes": spec.resources.nodes}
        connection.execute(update(jobs).filter_by(id=job_id).values(values))
        data = {"max_steps": max_steps, "from_step": from_step} | resources
        add_event(connection, job_id, "resumed", f"The job is queued again{goal}.", data=data)
        job = read_job(store, connection, job_id)
    store.storage.remove(*given_up)
    store.broker.wake(spec.resources.devices)
    return job


def delete_job(store: Store, job_id: str) -> None:
    """Remove a job with its events, metrics, logs and checkpoints. The versions that it published stay."""
    with store.database.read() as connection:
        has_files = bool(checkpoint_rows(connection, job_id))
    with store.deleting(store.layout.job(job_id), has_files=has_files) as connection:
        job = job_row(connection, job_id, lock=True)
        if job.status not in ENDED:
            raise Conflict(f"{job_id} is {job.status}. Cancel it first.", code="in_use")
        if job.worker_id:
            raise Conflict(f"{job_id} is still saving its last checkpoint. Try again in a moment.", code="in_use")
        refuse_if_needed(connection, "job", [job_id])
        connection.execute(delete(jobs).filter_by(id=job_id))


def _insert(connection: Connection, spec: JobSpec, key: str | None) -> str:
    job_id = new_id("job")
    connection.execute(
        insert(jobs).values(
            id=job_id,
            kind=spec.kind,
            name=spec.name,
            status="queued",
            spec=spec.model_dump(mode="json"),
            priority=spec.priority,
            devices=spec.resources.devices,
            nodes=spec.resources.nodes,
            key_digest=None if key is None else digest(key),
            spec_digest=digest(_as_asked(spec).model_dump(mode="json")),
            woken_at=Now(),
            created_at=Now(),
        )
    )
    set_needs(connection, job_id, "job", spec.after)
    set_needs(connection, job_id, "dataset", (source for _, source in spec.datasets() if isinstance(source, str)))
    set_needs(connection, job_id, "model", (name for _, name in spec.named_models()))
    if spec.vllm_devices():
        set_needs(connection, job_id, "vllm", [str(spec.vllm_devices())])
    return job_id


def _submitted(store: Store, connection: Connection, spec: JobSpec, key: str) -> Job | None:
    row = connection.execute(select(jobs).filter_by(key_digest=digest(key))).first()
    if row and not _was_made_from(row, _as_asked(spec)):
        raise reused_key(row.id, "spec", "job")
    return read_job(store, connection, row.id) if row else None


def _as_asked(spec: JobSpec) -> JobSpec:
    """A repeated request is the same one, although feedback has arrived since."""
    return spec.with_snapshots({})


def _was_made_from(job: AnyRow, spec: JobSpec) -> bool:
    """An earlier release's digest lacks the fields that were added since, so those must be at their defaults."""
    document = _shaped_like(spec.model_dump(mode="json"), job.spec)
    return digest(document) == job.spec_digest and parse_spec(document) == spec


def _shaped_like(value: Any, stored: Any) -> Any:
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: _shaped_like(each, stored[key]) for key, each in value.items() if key in stored}
    if isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return list(map(_shaped_like, value, stored))
    return value


def _check_references(connection: Connection, spec: JobSpec, unchecked: Container[str] = ()) -> None:
    _check_datasets(connection, spec, unchecked)
    known = set(connection.scalars(select(jobs.c.id).where(jobs.c.id.in_(spec.after))))
    for index, job_id in enumerate(spec.after):
        if job_id not in known:
            field = f"after.{index}"
            raise SpecError(f"{field}: There is no job {job_id}. See `prefloop jobs list`.", param=field)


def _check_datasets(connection: Connection, spec: JobSpec, unchecked: Container[str] = ()) -> None:
    for field, source in spec.datasets():
        if not isinstance(source, str) or field in unchecked:
            continue
        report = connection.scalar(select(datasets.c.report).filter_by(id=source))
        if report is None:
            raise SpecError(f"{field}: There is no dataset {source}. Upload the file, and use its id.", param=field)
        if report["kind"] not in dataset_kinds(spec):
            raise SpecError(
                f"{field}: {source} holds {report['kind']}, and this {spec.kind} job needs "
                f"{' or '.join(dataset_kinds(spec))}. Use another dataset.",
                param=field,
            )


def _check_resumable(job: AnyRow, max_steps: int | None) -> None:
    if job.status not in ENDED:
        raise Conflict(f"{job.id} is {job.status}, so there is nothing to resume.", code="job_active")
    progress = JobProgress(**job.progress or {})
    ended_early = KINDS[job.kind].makes is not None and progress.step < (progress.total_steps or 0)
    complete = job.status == "succeeded" and not ended_early
    if max_steps is None:
        if complete:
            raise Conflict(f"{job.id} has succeeded. To train it further, give a higher `max_steps`.", code="job_ended")
        return
    if KINDS[job.kind].makes is None:
        raise InvalidInput(f"max_steps: This {job.kind} job has no steps. Leave this out.", param="max_steps")
    planned = job.spec["train"]["max_steps"] or progress.total_steps or 1
    least = planned + 1 if complete else planned
    if max_steps < least:
        raise InvalidInput(f"max_steps: Resuming can only raise it. Use at least {least}.", param="max_steps")


def _check_from_step(connection: Connection, job: AnyRow, step: int) -> None:
    if job.worker_id:
        raise Conflict(f"{job.id} is still saving its last checkpoint. Try again in a moment.", code="in_use")
    steps = [*(row.step for row in checkpoint_rows(connection, job.id)), 0]
    if step not in steps:
        raise InvalidInput(
            f"from_step: {job.id} has no checkpoint of step {step}. Use one of: {', '.join(map(str, steps))}.",
            param="from_step",
        )


def _check_still_there(connection: Connection, job: AnyRow, spec: JobSpec) -> None:
    for earlier in unmet_jobs(connection, [job.id])[job.id]:
        if earlier.status in ENDED:
            raise Conflict(f"{job.id} runs after {earlier.id}, which is {earlier.status}. Resume that job first.")
    try:
        _check_datasets(connection, spec)
        for field, version in (job.pins or {}).items():
            if "deleted" in version_statuses(connection, version):
                raise SpecError(f"{field}: The model {version} is not published. Use another.", param=field)
    except SpecError as error:
        gone = f"something it used was deleted ({error.message.partition('. ')[0]})"
        raise Conflict(f"{job.id} cannot be resumed, as {gone}. Submit a new job.") from error
