"""Workers."""

from fastapi import APIRouter

from prefloop.jobs import workers
from prefloop.spec.records import Page, Worker
from prefloop_api.dependencies import CurrentStore

router = APIRouter(prefix="/v1", tags=["operations"])


@router.get("/workers")
def list_workers(store: CurrentStore) -> Page[Worker]:
    """Each worker, with its devices and jobs."""
    return Page(data=workers.list_workers(store), has_more=False)
