"""Serving the dashboard, and who may reach each part of it."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Cookie, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from prefloop.errors import Unauthorized
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.registry.versions import get_version
from prefloop.serving.access import Role, caller_role
from prefloop.spec.documents import read_document
from prefloop.spec.kinds import KINDS, require_mapping
from prefloop_api.dashboard import lookups
from prefloop_api.dashboard.choices import reading_choices, reward_choices
from prefloop_api.dashboard.file_preview import FilePreview, preview_file
from prefloop_api.dashboard.files import DashboardFiles
from prefloop_api.dashboard.short_spec import shorten
from prefloop_api.dashboard.tickets import TICKET_SECONDS, admits, issue_ticket
from prefloop_api.dependencies import CurrentStore
from prefloop_api.rounds.link import RATING_PAGE
from prefloop_api.routes.models import download_version
from prefloop_api.uploads import ReceivedUpload
from prefloop_api.visibility import SeenByCaller

_FILES = "/dashboard/static"
_DOWNLOADS = "/dashboard/downloads"
_REWARDS = "/dashboard/rewards"
_SESSION = "/dashboard/session"

_router = APIRouter(include_in_schema=False)
_files = DashboardFiles()


def add_dashboard(app: FastAPI) -> None:
    app.include_router(_router)
    app.include_router(lookups.router)
    app.mount(_FILES, _files)


def dashboard_role(method: str, path: str) -> Role | None:
    """The weakest role for a path that the API's own rule does not suit. What needs no key holds no data."""
    if path.startswith(f"{_DOWNLOADS}/"):
        return Role.PUBLIC if method == "GET" else Role.READ
    if path == _REWARDS:  # it lists the operator's outside addresses
        return Role.ADMIN
    if method in ("GET", "HEAD") and (path in ("/", RATING_PAGE, _SESSION) or path.startswith(f"{_FILES}/")):
        return Role.PUBLIC
    return None


class Session(BaseModel):
    role: Literal["read", "admin"] | None
    """Null until the caller has a key that can read."""
    needs_key: bool


@_router.api_route("/", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    return await _files.get_response("index.html", request.scope)


@_router.api_route(RATING_PAGE, methods=["GET", "HEAD"])
async def get_rating_page(request: Request) -> Response:
    return await _files.get_response("rate.html", request.scope)


@_router.get(_SESSION)
async def get_session(request: Request, response: Response) -> Session:
    response.headers["Cache-Control"] = "no-store"
    role, needs_key = caller_role(request), request.app.state.settings.api_key is not None
    return Session(role="admin" if role is Role.ADMIN else "read" if role is Role.READ else None, needs_key=needs_key)


@_router.get("/dashboard/kinds")
async def get_kinds() -> dict[str, dict[str, Any]]:
    return {name: vars(kind) | {"spec": None, "work": None} for name, kind in KINDS.items()}


@_router.get("/dashboard/reading")
async def get_reading_choices() -> dict[str, Any]:
    return reading_choices()


@_router.get(_REWARDS)
async def get_reward_choices(request: Request) -> dict[str, Any]:
    return reward_choices(request.app.state.settings)


@_router.post("/dashboard/previews")
def preview_upload(upload: ReceivedUpload) -> FilePreview:
    """Takes what an upload takes, and stores nothing."""
    return preview_file(upload)


@_router.get("/dashboard/specs/{job_id}")
def get_short_spec(store: CurrentStore, seen: SeenByCaller, job_id: str) -> dict[str, Any]:
    return shorten(seen(get_job(store, job_id)).spec)


@_router.post("/dashboard/specs")
async def read_spec(request: Request) -> Response:
    """YAML as JSON, unchecked, for the form to show."""
    document = await run_in_threadpool(read_document, await request.body())
    require_mapping(document)
    return JSONResponse(document)


@_router.post(f"{_DOWNLOADS}/{{model}}", status_code=204)
def allow_download(request: Request, response: Response, store: CurrentStore, model: str) -> None:
    """The ticket is a cookie, so that no log or history holds it. With no path, it is sent only to these routes."""
    get_version(store, model)
    ticket = issue_ticket(request.app.state.settings, model)
    secure = request.url.scheme == "https"
    response.set_cookie(
        "prefloop_ticket", ticket, TICKET_SECONDS, path=None, secure=secure, httponly=True, samesite="strict"
    )


@_router.get(f"{_DOWNLOADS}/{{model}}")
def download(
    request: Request, store: CurrentStore, model: str, prefloop_ticket: Annotated[str, Cookie()] = ""
) -> Response:
    if caller_role(request) < Role.READ and not admits(request.app.state.settings, model, prefloop_ticket):
        raise Unauthorized("This link has expired. Press Download in the dashboard again.")
    response = download_version(store, model)
    response.headers["Cache-Control"] = "no-store"
    return response
