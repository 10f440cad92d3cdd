"""Submitting, reading and steering jobs."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from prefloop.errors import InvalidInput
from prefloop.jobs.feedback.snapshots import taking_snapshots
from prefloop.jobs.queue import queries, transitions
from prefloop.spec.documents import read_document
from prefloop.spec.kinds import JobKind, parse_spec
from prefloop.spec.records import DryRun, Job, JobStatus, Page, ResumeRequest
from prefloop_api.dependencies import After, CurrentStore, IdempotencyKey, Limit
from prefloop_api.openapi import SPEC_BODY
from prefloop_api.release_1 import KNOWN_KINDS, FromRelease1, known_jobs
from prefloop_api.spec_schema import spec_schema
from prefloop_api.submission.dry_run import dry_run
from prefloop_api.submission.inspection import check_submission
from prefloop_api.uploads import reporting_full_disk
from prefloop_api.visibility import SeenByCaller

router = APIRouter(prefix="/v1", tags=["jobs"])


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post(
    "/jobs",
    status_code=202,
    openapi_extra=SPEC_BODY,
    response_model=None,
    responses={202: {"model": Job, "description": "The job"}, 200: {"model": DryRun, "description": "A dry run"}},
)
def submit_job(
    request: Request,
    store: CurrentStore,
    body: Annotated[bytes, Depends(_body)],
    response: Response,
    only_check: Annotated[bool, Query(alias="dry_run", description="Check and preview; queue nothing.")] = False,
    key: IdempotencyKey = None,
) -> Job | DryRun:
    """Queue a job. The body is its spec, in JSON or YAML."""
    # A mistyped `dry_run` must not start a real job.
    for name in request.query_params.keys() - {"dry_run"}:
        raise InvalidInput(f"{name[:80]}: Unknown parameter. The only one is `dry_run`.", param=name)
    spec = parse_spec(read_document(body))
    if only_check:
        response.status_code = 200
        with reporting_full_disk(), taking_snapshots(store, spec) as snapshots:
            return dry_run(store, snapshots)
    job = transitions.find_submitted(store, spec, key) if key else None
    if job is None:
        with reporting_full_disk(), taking_snapshots(store, spec) as snapshots:
            check_submission(store, snapshots)
            job = transitions.submit_job(store, snapshots.keep(), idempotency_key=key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/jobs")
def list_jobs(
    request: Request,
    store: CurrentStore,
    release_1: FromRelease1,
    seen: SeenByCaller,
    status: JobStatus | None = None,
    kind: JobKind | None = None,
    name: str | None = None,
    compares: Annotated[
        str | None, Query(description="Only comparisons and gates' decisions with this `name@version` on either side.")
    ] = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[Job]:
    """Newest first."""
    read_page = partial(queries.list_jobs, store, status=status, kind=kind, name=name, compares=compares)
    # That client always sends a limit, and a caller that asks for a later kind knows of it.
    if release_1 and "limit" in request.query_params and kind in (None, *KNOWN_KINDS):
        page = known_jobs(read_page, after, limit)
    else:
        page = read_page(after=after, limit=limit)
    return Page(data=list(map(seen, page.data)), has_more=page.has_more)


@router.get("/jobs/{job_id}")
def get_job(store: CurrentStore, seen: SeenByCaller, job_id: str) -> Job:
    return seen(queries.get_job(store, job_id))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(store: CurrentStore, job_id: str) -> Job:
    """A queued job is cancelled at once. A running one saves a checkpoint and follows within seconds."""
    return transitions.cancel_job(store, job_id)


@router.post("/jobs/{job_id}/resume", status_code=202)
def resume_job(store: CurrentStore, job_id: str, body: ResumeRequest | None = None) -> Job:
    """Continue a cancelled or failed job from its checkpoint, or train a succeeded one further."""
    body = body or ResumeRequest()
    return transitions.resume_job(store, job_id, **body.model_dump())


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(store: CurrentStore, job_id: str) -> None:
    """Remove a job that has ended, with its events, metrics, logs and checkpoints. Its published versions stay."""
    transitions.delete_job(store, job_id)


@router.get("/spec/schema")
def get_spec_schema() -> dict[str, Any]:
    """The JSON Schema of a job spec."""
    return spec_schema()
