"""The list of models: those in memory, as scoring's clients read it, and the policies, as OpenAI's do."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Request

from prefloop.spec.chat import MAX_REPLIES
from prefloop.spec.scoring import LoadedModelInfo, LoadedModels, ModelInfo
from prefloop.storage.model_source import ModelSource
from prefloop_reward_server.catalog import published_policies
from prefloop_reward_server.loaded import LoadedModel, LoadedScorer
from prefloop_reward_server.routes.caller import is_restricted, service_of
from prefloop_reward_server.service import describe_scorer

router = APIRouter(prefix="/v1", tags=["models"])


@router.get("/models")
async def list_loaded_models(request: Request) -> LoadedModels:
    """The reward models in memory that the caller may use, and then every published policy, loaded or not."""
    service, settings = service_of(request), request.app.state.settings
    policies = await asyncio.to_thread(lambda: list(published_policies(settings)))
    scorers = [
        _entry(model.name, slot.source, describe_scorer(model, settings), model, slot.held_seconds)
        for slot, model in service.pool.loaded()
        if isinstance(model, LoadedScorer) and (not is_restricted(request) or service.catalog.is_public(slot.source))
    ]
    return LoadedModels(data=scorers + [_policy(request, name, source) for name, source in policies])


@router.get("/models/{name:path}")
async def get_policy(name: Annotated[str, Path(max_length=500, examples=["bot"])], request: Request) -> LoadedModelInfo:
    """One published policy, without loading it. `model` is the version that the name means now."""
    return _policy(request, name, await service_of(request).catalog.resolve_policy(name))


def _policy(request: Request, name: str, source: ModelSource) -> LoadedModelInfo:
    assert source.manifest is not None
    model = service_of(request).pool.find(source)
    info = ModelInfo(
        model=source.name,
        labels=[],
        max_length=model.network.renderer.max_length if model else request.app.state.settings.chat_cache_tokens,
        format=source.manifest.text_format.mode,
        packed=model is not None and model.network.packed,
        max_inputs=MAX_REPLIES,
    )
    return _entry(name, source, info, model, 0)


def _entry(
    name: str, source: ModelSource, info: ModelInfo, model: LoadedModel | None, held_seconds: float
) -> LoadedModelInfo:
    provenance = source.manifest.provenance if source.manifest else None
    return LoadedModelInfo(
        **dict(info),
        id=name,
        created=int(provenance.created_at.timestamp()) if provenance else 0,
        kind="reward_model" if isinstance(model, LoadedScorer) else "policy",
        devices=list(model.devices) if model else [],
        memory_bytes=sum(model.storages.values()) + model.cache_bytes if model else 0,
        keep_alive_seconds=held_seconds,
        attention=model.network.attention if model and model.network.packed else None,
        warnings=model.warnings if model else [],
    )
