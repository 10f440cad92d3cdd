"""The FastAPI application that each server adds its routes to."""

import threading
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from prefloop.serving.access import AccessMiddleware, RequiredRole, key_digests
from prefloop.serving.docs_page import add_docs_page
from prefloop.serving.errors import ErrorBody, install_error_handlers
from prefloop.serving.limits import LimitsMiddleware
from prefloop.serving.metrics import MetricsMiddleware
from prefloop.serving.settings import ServerSettings


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        components = schema.setdefault("components", {})
        components["schemas"] = self.state.more_schemas() | components.get("schemas", {})
        # Keys are checked by a middleware, which FastAPI's generator does not see.
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
        return schema


def base_app(
    settings: ServerSettings,
    *,
    title: str,
    required_role: RequiredRole,
    check_ready: Callable[[], object],
    body_limits: Mapping[str, int] | None = None,
    more_schemas: Callable[[], dict[str, Any]] = dict,
    **fastapi_options: Any,
) -> FastAPI:
    """An application with access control, limits, the error envelope, /docs, /healthz, /readyz and /metrics.

    `check_ready` raises `Unavailable` while the server cannot do its work. `body_limits` gives single paths a limit
    other than `max_body_bytes`; a last segment of `*` stands for any.
    `more_schemas` gives the OpenAPI schemas of bodies that routes read themselves.
    `app.state` holds `settings`, the Prometheus `registry`, and `draining`, an event that is set once
    the server has been told to stop.
    """
    app = _Application(
        title=title,
        version=version("prefloop"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody, "description": "The request was refused."}},
        **fastapi_options,
    )
    app.state.settings = settings
    app.state.more_schemas = more_schemas
    app.state.draining = threading.Event()
    app.state.registry = registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    install_error_handlers(app)
    add_docs_page(app)
    # The last one added runs first.
    app.add_middleware(LimitsMiddleware, max_body_bytes=settings.max_body_bytes, path_limits=body_limits or {})
    app.add_middleware(AccessMiddleware, keys=key_digests(settings), required_role=required_role)
    app.add_middleware(MetricsMiddleware, registry=registry)

    @app.get("/healthz", tags=["operations"])
    async def health() -> dict[str, str]:
        """The process is alive. Needs no key."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["operations"], responses={503: {"model": ErrorBody}})
    def readiness() -> dict[str, str]:
        """The server can do its work. Needs no key."""
        check_ready()
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    def prometheus_metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
