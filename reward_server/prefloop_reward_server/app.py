"""The reward server's application."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI

from prefloop.errors import PrefloopError, Unavailable
from prefloop.serving.access import Role
from prefloop.serving.app import base_app
from prefloop.spec.scoring import LoadRequest
from prefloop.storage.opening import open_storage
from prefloop_reward_server.chat.service import ChatService
from prefloop_reward_server.metrics import ScoringMetrics
from prefloop_reward_server.routes import chat, models, scoring
from prefloop_reward_server.routes.compatible import add_compatible_routes
from prefloop_reward_server.service import ScoringService
from prefloop_reward_server.settings import RewardServerSettings

logger = logging.getLogger(__name__)


def create_app(
    settings: RewardServerSettings,
    *,
    needs_default_model: bool = False,
    on_failed_start: Callable[[Exception], None] = logger.exception,
) -> FastAPI:
    """The routes answer at once. Torch and the default model load behind them, and then /readyz says so.

    A default model that does not load fails the start only if `needs_default_model`: it may yet be published.
    """
    open_storage(settings).check(writes=False)
    ready = False

    async def start(service: ScoringService) -> None:
        nonlocal ready
        try:
            await service.pool.start()
            if settings.reward_model is not None:
                await _load_default_model(service, required=needs_default_model)
            ready = True
        except Exception as error:
            on_failed_start(error)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        starting = asyncio.create_task(start(app.state.scoring))
        yield
        starting.cancel()
        app.state.chat.close()
        await app.state.scoring.close()

    def check_ready() -> None:
        if app.state.draining.is_set():
            raise Unavailable("The reward server is stopping.", code="stopping")
        if not ready:
            raise Unavailable("The reward server has not finished starting. Its log says more.", code="starting")

    app = base_app(
        settings,
        title="Prefloop reward server",
        description="Scores text with reward models and classifiers, and chats with published policies.",
        required_role=lambda method, path: Role.SCORE,
        check_ready=check_ready,
        lifespan=lifespan,
    )
    app.state.scoring = ScoringService(settings, ScoringMetrics(app.state.registry))
    app.state.chat = ChatService(settings, app.state.scoring)
    for routes in (scoring, chat, models):
        app.include_router(routes.router)
    add_compatible_routes(app)
    return app


async def _load_default_model(service: ScoringService, *, required: bool) -> None:
    try:
        await service.load(LoadRequest())
    except PrefloopError as error:
        if required:
            raise
        logger.warning(
            "The default model is not loaded, and will be tried again when it is asked for: %s", error.message
        )
