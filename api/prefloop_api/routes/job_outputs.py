"""What a job produces: events, curves, logs, artifacts and checkpoints."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import EventSourceResponse, FileResponse, PlainTextResponse, StreamingResponse

from prefloop.jobs.queue import checkpoints, events, metrics, outputs, queries, warnings
from prefloop.jobs.registry import publications
from prefloop.spec.records import Artifact, Checkpoint, JobEvent, MetricSeries, Page, Publication, PublishRequest
from prefloop.spec.train import MOST_NODES
from prefloop_api.dependencies import CurrentStore, Limit
from prefloop_api.event_stream import stream_events
from prefloop_api.visibility import SeenByCaller

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["job outputs"])

# These files hold users' text. A browser must never take one for a page of this site.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}
_SSE = "text/event-stream"


@router.get("/events", response_model=Page[JobEvent], responses={200: {"content": {_SSE: {}}}})
def list_events(
    request: Request,
    store: CurrentStore,
    seen: SeenByCaller,
    job_id: str,
    after: Annotated[int, Query(ge=0, description="The `id` of the last event seen.")] = 0,
    limit: Limit = 200,
    last_event_id: Annotated[int | None, Header(ge=0, description="Resumes a stream; replaces `after`.")] = None,
) -> Page[JobEvent] | Response:
    """Oldest first. With `Accept: text/event-stream`, a stream that lasts until the job ends."""
    after = after if last_event_id is None else last_event_id
    if _SSE not in request.headers.get("accept", ""):
        return events.list_events(store, job_id, after=after, limit=limit)
    queries.get_job(store, job_id)  # a 404 must come before the stream starts
    stream = stream_events(store, job_id, after, request.app.state.draining, seen)
    return EventSourceResponse(stream, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


@router.get("/warnings")
def list_warnings(store: CurrentStore, job_id: str) -> Page[JobEvent]:
    """The warnings among the events that still stand, oldest first. One about a version names it in `data.model`."""
    return Page(data=warnings.list_warnings(store, job_id), has_more=False)


@router.get("/metrics")
def get_metrics(
    store: CurrentStore,
    job_id: str,
    name: Annotated[list[str] | None, Query(description="Only these curves, such as `train/loss`.")] = None,
    max_points: Annotated[int, Query(ge=0, le=10_000, description="Thin each curve to this; 0 gives all.")] = 500,
) -> Page[MetricSeries]:
    return Page(data=metrics.get_metrics(store, job_id, names=name, max_points=max_points or None), has_more=False)


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(
    store: CurrentStore,
    job_id: str,
    offset: Annotated[int, Query(description="The byte to start at. A negative one counts from the end.")] = 0,
    node: Annotated[int, Query(ge=0, le=MOST_NODES, description="Of a job on several nodes. Node 0 reports.")] = 0,
) -> Response:
    """The trainer's output over all attempts. To follow it, pass the header `X-Next-Offset` as the next `offset`."""
    log = outputs.JobLog(store, job_id, node)
    start = min(offset, log.size) if offset >= 0 else max(0, log.size + offset)
    headers = _INERT | {"X-Next-Offset": str(log.size)}
    return StreamingResponse(log.read_from(start), media_type="text/plain", headers=headers)


@router.get("/artifacts")
def list_artifacts(
    store: CurrentStore, job_id: str, prefix: Annotated[list[str] | None, Query(max_length=20)] = None
) -> Page[Artifact]:
    """Plots and tables. `prefix`, which may be repeated, picks those whose names start with it."""
    return Page(data=outputs.list_artifacts(store, job_id, prefix or ()), has_more=False)


@router.get("/artifacts/{name:path}", response_class=FileResponse)
def download_artifact(store: CurrentStore, job_id: str, name: str) -> Response:
    artifact, path = outputs.find_artifact(store, job_id, name)
    headers = _INERT | {"Cache-Control": "no-cache"}
    if store.settings.has_bucket:
        return Response(store.storage.read(path), media_type=artifact.media_type, headers=headers)
    return FileResponse(path, media_type=artifact.media_type, headers=headers)


@router.get("/checkpoints")
def list_checkpoints(store: CurrentStore, job_id: str) -> Page[Checkpoint]:
    """Those that are kept, newest first."""
    return Page(data=checkpoints.list_checkpoints(store, job_id), has_more=False)


@router.post("/publish", status_code=201)
def publish_checkpoint(store: CurrentStore, job_id: str, body: PublishRequest | None = None) -> Publication:
    """Publish a kept checkpoint, whatever the job's status. Asking again returns the same version."""
    body = body or PublishRequest()
    return publications.publish_checkpoint(store, job_id, body.step, name=body.name)
