"""Published models."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import StreamingResponse

from prefloop.errors import ModelError
from prefloop.jobs.registry import pushes, versions
from prefloop.jobs.registry.outgoing import outgoing_files, stored_files, version_source
from prefloop.spec.model import ModelKind
from prefloop.spec.records import Model, ModelVersion, Page, TrialRequest
from prefloop.spec.scoring import RankResponse
from prefloop.spec.train import HubPushSpec
from prefloop_api.archive import TAR_TYPE, archive
from prefloop_api.dependencies import After, CurrentStore, Limit
from prefloop_api.reward_key import explaining_refused_key

router = APIRouter(prefix="/v1/models", tags=["models"])

Reference = Annotated[str, Path(description="`name`, `name@version` or `name@alias`.", examples=["helpful-rm"])]


@router.get("")
def list_versions(
    store: CurrentStore,
    kind: ModelKind | None = None,
    name: str | None = None,
    job_id: str | None = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[ModelVersion]:
    """Every version: by name, and newest first within a name."""
    return versions.list_versions(store, kind=kind, name=name, job_id=job_id, after=after, limit=limit)


@router.get("/{name}")
def get_model(store: CurrentStore, name: Reference) -> Model:
    """A model's versions, with their metrics and lineage."""
    return versions.get_model(store, name)


@router.get("/{name}/download", response_class=StreamingResponse, responses={200: {"content": {TAR_TYPE: {}}}})
def download_version(
    store: CurrentStore,
    name: Reference,
    stored: Annotated[bool, Query(description="The files as they are stored, which may need Prefloop.")] = False,
) -> StreamingResponse:
    """A version as a tar archive that stock transformers or peft loads: the newest, unless one is named."""
    version = versions.get_version(store, name)
    source = version_source(store, version)
    files = stored_files(source) if stored else outgoing_files(source, store.settings)[0].contents
    content = archive(files, version.created_at)
    headers = {
        "Content-Length": str(content.size),
        "Content-Disposition": f'attachment; filename="{version.name}-{version.version}.tar"',
    }
    return StreamingResponse(content.chunks(), media_type=TAR_TYPE, headers=headers)


@router.post("/{name}/push", status_code=202)
def push_version(store: CurrentStore, name: Reference, body: HubPushSpec | None = None) -> ModelVersion:
    """Have a worker push a version to the Hugging Face Hub. Without a body, the last push is tried again."""
    return pushes.request_push(store, name, body)


@router.post("/{name}/rank")
def try_reward_model(request: Request, store: CurrentStore, name: Reference, body: TrialRequest) -> RankResponse:
    """Rank a few replies through the reward server, for a caller that reaches only the API, such as a browser."""
    version = versions.get_version(store, name)
    if version.kind != "reward_model":
        raise ModelError(f"{version.id} is a policy, and gives no scores. Name a reward model.", param="name")
    with explaining_refused_key():
        options = body.model_dump(exclude={"prompt", "responses"})
        return request.app.state.rewards.rank(version.id, body.prompt, body.responses, **options)


@router.delete("/{name}", status_code=204)
def delete_model(
    store: CurrentStore,
    name: Reference,
    expected: Annotated[list[int] | None, Query(description="Refuse if a version that is not listed would go.")] = None,
) -> None:
    """Delete `name@version`, or every version of `name`. Refused while an alias, a job or an adapter needs one."""
    versions.delete_model(store, name, expected=expected)
