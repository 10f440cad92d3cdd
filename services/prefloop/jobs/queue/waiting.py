"""Why a queued job waits. The codes are those that release 1's client knows, since it refuses any other."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, select

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.needs import VLLM_DEVICES, can_run, devices_taken
from prefloop.jobs.queue.placement import Gathering, gatherings, is_ahead
from prefloop.jobs.store import Store
from prefloop.jobs.workers import read_workers
from prefloop.spec.records import Waiting, Worker

_PAUSING = Waiting(code="starting", message="Something that the job needs was down. It is tried again after a pause.")
_NO_VLLM = Waiting(
    code="no_worker",
    message="No live worker has vLLM. Start one with PREFLOOP_VLLM_COMMAND, or submit the job with "
    "`generation.engine: local`.",
)


def why_waiting(
    store: Store, connection: Connection, queued: Sequence[AnyRow], unmet: Mapping[str, list[AnyRow]]
) -> dict[str, Waiting]:
    live = [worker for worker in read_workers(store, connection) if worker.status in ("idle", "busy")]
    now = connection.scalar(select(Now())) or 0.0
    engines = select(jobs.c.id, VLLM_DEVICES).where(jobs.c.id.in_([row.id for row in queued]))
    vllm = {job_id: devices for job_id, devices in connection.execute(engines)}  # noqa: C416 - a result is no mapping
    gathered = {each.job.id: each for each in gatherings(store, connection)}
    keepers = {worker.id: each.job for each in gathered.values() for worker in each.kept}

    def why(job: AnyRow) -> Waiting:
        if (job.retry_at or 0) > now:
            return _PAUSING
        if earlier := unmet[job.id]:
            return Waiting(code="after", message=f"Waiting for {', '.join(row.id for row in earlier)} to succeed.")
        if not (able := [worker for worker in live if can_run(worker, job.devices, vllm.get(job.id, 0))]):
            return _none_able(job.devices, vllm.get(job.id, 0), live)
        ahead = [keeper for each in able if (keeper := keepers.get(each.id)) is not None and is_ahead(keeper, job)]
        if job.id in gathered:
            return _gathering(gathered[job.id], ahead)
        if sum(worker.status == "idle" for worker in able) > len(ahead):
            return Waiting(code="starting", message="A worker is free, and is being woken.")
        message = f"Every worker that could run the job is busy{_or_kept(ahead)}."
        return Waiting(code="workers_busy", message=message)

    return {job.id: why(job) for job in queued}


def _or_kept(ahead: list[AnyRow]) -> str:
    if not ahead:
        return ""
    return f", or kept for {ahead[0].id}, which is ahead in the queue and needs {ahead[0].nodes} at once"


def _gathering(gathering: Gathering, ahead: list[AnyRow]) -> Waiting:
    job, kept = gathering.job, len(gathering.kept)
    if gathering.is_complete:
        return Waiting(code="starting", message=f"{job.nodes} workers are free, and are about to start the job.")
    if gathering.able < job.nodes:
        return Waiting(
            code="too_few_devices",
            message=f"The job needs {job.nodes} workers at once, each with {job.devices} "
            f"device{'s' * (job.devices > 1)}"
            f"{' and vLLM' * bool(job.vllm)} and all with the same model of device. Only {gathering.able} such "
            f"{'is' if gathering.able == 1 else 'are'} live. Start more, or lower `resources.nodes`.",
        )
    free = (
        f"{kept} {'is' if kept == 1 else 'are'} free and kept for it, and the others"
        if kept
        else "Those that could run it"
    )
    return Waiting(
        code="workers_busy", message=f"The job needs {job.nodes} workers at once. {free} are busy{_or_kept(ahead)}."
    )


def _none_able(devices: int, vllm: int, live: list[Worker]) -> Waiting:
    if not live:
        return Waiting(code="no_worker", message="No worker is running. Start one with `prefloop worker`.")
    if not (live := [worker for worker in live if worker.vllm or not vllm]):
        return _NO_VLLM
    largest = max(live, key=lambda worker: len(worker.devices))
    needed = devices_taken(largest, devices, vllm)
    share = f", {vllm} of them for vLLM (`generation.devices`)" if needed > devices else ""
    return Waiting(
        code="too_few_devices",
        message=f"The job needs {needed} devices{share}, and the largest live worker{' with vLLM' * bool(vllm)} "
        f"has {len(largest.devices)}. "
        "Start a larger worker, or submit the job with "
        + ("the local engine, or fewer devices." if vllm else "a lower `resources.devices`."),
    )
