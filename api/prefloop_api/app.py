"""The API application."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI

from prefloop.client.scoring import RewardClient
from prefloop.errors import Unavailable
from prefloop.jobs.reconciler import reconciling, removing_leftovers
from prefloop.jobs.store import Store
from prefloop.logs import register_secrets
from prefloop.serving.access import Role
from prefloop.serving.app import base_app
from prefloop.spec.documents import MAX_SPEC_BYTES
from prefloop.spec.feedback import MAX_FEEDBACK_BYTES
from prefloop.storage.opening import open_storage
from prefloop_api.dashboard import streams
from prefloop_api.dashboard.routes import add_dashboard, dashboard_role
from prefloop_api.openapi import DESCRIPTION, spec_components
from prefloop_api.posting import Posting
from prefloop_api.rounds.preparing import preparing_rounds
from prefloop_api.routes import aliases, datasets, feedback, job_outputs, jobs, models, operations, rounds
from prefloop_api.routes.operations import StoreCollector
from prefloop_api.settings import ApiSettings

# Room for the multipart headers and the options, around a file that is exactly at the limit.
_FORM_BYTES = 64 * 2**10
_SCORING_PATH = re.compile(r"/v1/models/[^/]+/rank|/v1/datasets/[^/]+/audit|/dashboard/(chat|audit)/[^/]+")


def create_app(settings: ApiSettings) -> FastAPI:
    """Waits for the database and migrates it. The reconciler runs for as long as the application does."""
    register_secrets(settings)
    open_storage(settings).check(writes=True)
    store = Store.open(settings)
    app = base_app(
        settings,
        title="Prefloop",
        description=DESCRIPTION,
        required_role=_required_role,
        check_ready=lambda: _check_ready(store),
        body_limits={
            "/v1/datasets": settings.max_upload_bytes + _FORM_BYTES,
            "/dashboard/previews": settings.max_upload_bytes + _FORM_BYTES,
            "/v1/jobs": MAX_SPEC_BYTES,
            "/v1/feedback/*": MAX_FEEDBACK_BYTES,
        },
        more_schemas=spec_components,
        lifespan=_lifespan,
    )
    app.state.store = store
    app.state.posting = Posting(store)
    app.state.rewards = RewardClient(settings.reward_url, settings.api_key_text, retries=1)
    app.state.registry.register(StoreCollector(store))
    # Routes are tried in order, and feedback gets the most requests.
    for module in (feedback, datasets, jobs, job_outputs, models, aliases, rounds, operations, streams):
        app.include_router(module.router)
    add_dashboard(app)
    return app


def _required_role(method: str, path: str) -> Role:
    for own_rule in (dashboard_role, feedback.required_role, rounds.required_role):
        if (role := own_rule(method, path)) is not None:
            return role
    return Role.READ if method in ("GET", "HEAD") or _SCORING_PATH.fullmatch(path) else Role.ADMIN


def _check_ready(store: Store) -> None:
    try:
        store.ping()
    except Unavailable as error:  # its message may name a host, and this route needs no key
        raise Unavailable("The database is not available.", code=error.code) from error


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with (
        closing(app.state.store),
        app.state.rewards,
        reconciling(app.state.store),
        preparing_rounds(app),
        removing_leftovers(app.state.store),
    ):
        yield
