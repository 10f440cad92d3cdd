"""Datasets."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse

from prefloop.jobs.registry import datasets
from prefloop.jobs.store import Store
from prefloop.spec.audit import AuditPage, AuditRequest
from prefloop.spec.records import Dataset, Page
from prefloop.storage.datasets import StoredDataset, open_dataset
from prefloop_api.audit import audit_page
from prefloop_api.dependencies import After, CurrentStore, IdempotencyKey, Limit
from prefloop_api.openapi import UPLOAD_BODY
from prefloop_api.uploads import ReceivedUpload, store_upload

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

_PAGE_CHARACTERS = 16 * 2**20


@router.post("", status_code=201, openapi_extra=UPLOAD_BODY)
def upload_dataset(store: CurrentStore, upload: ReceivedUpload, key: IdempotencyKey = None) -> Dataset:
    """Upload a file as it is. The answer reports the shape that was found, and every row that was left out."""
    return store_upload(store, upload, key)


@router.get("")
def list_datasets(store: CurrentStore, after: After = None, limit: Limit = 50) -> Page[Dataset]:
    """Newest first."""
    return datasets.list_datasets(store, after=after, limit=limit)


@router.get("/{dataset_id}")
def get_dataset(store: CurrentStore, dataset_id: str) -> Dataset:
    return datasets.get_dataset(store, dataset_id)


@router.get("/{dataset_id}/rows")
def list_rows(
    store: CurrentStore,
    dataset_id: str,
    after: Annotated[int, Query(ge=0, description="The `id` of the last row seen: how many rows to skip.")] = 0,
    limit: Limit = 50,
) -> Page[dict[str, Any]]:
    """Canonical rows, each with an `id` that counts from 1 and its `line` in the uploaded file."""
    dataset = _stored(store, dataset_id)
    rows, characters = [], 0
    for index in range(after, min(after + limit, len(dataset))):
        rows.append({"id": index + 1, "line": dataset.line(index)} | dataset[index].model_dump(exclude_defaults=True))
        characters += len(str(rows[-1]))
        if characters > _PAGE_CHARACTERS:
            break
    return Page(data=rows, has_more=after + len(rows) < len(dataset))


@router.get("/{dataset_id}/download", response_class=FileResponse)
def download_dataset(store: CurrentStore, dataset_id: str) -> FileResponse:
    """All canonical rows, as JSON Lines."""
    rows = _stored(store, dataset_id).rows_file
    return FileResponse(rows, media_type="application/jsonl", filename=f"{dataset_id}.jsonl")


@router.post("/{dataset_id}/audit")
def audit_dataset(request: Request, store: CurrentStore, dataset_id: str, body: AuditRequest) -> AuditPage:
    """Score a page of pairs or labels with a published reward model, to find the labels that it contradicts."""
    return audit_page(store, request.app.state.rewards, _stored(store, dataset_id), body)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(store: CurrentStore, dataset_id: str) -> None:
    """Refused while a queued or running job needs it."""
    datasets.delete_dataset(store, dataset_id)


def _stored(store: Store, dataset_id: str) -> StoredDataset:
    return open_dataset(store.storage, datasets.get_dataset(store, dataset_id).id)
