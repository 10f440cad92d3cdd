"""What an operator watches: the workers, and Prometheus gauges of the database, read at each scrape."""

from collections.abc import Iterator

from fastapi import APIRouter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from prefloop.errors import Unavailable
from prefloop.jobs import workers
from prefloop.jobs.queue.queries import count_all
from prefloop.jobs.store import Store
from prefloop.spec.records import Page, Worker
from prefloop_api.dependencies import CurrentStore

router = APIRouter(prefix="/v1", tags=["operations"])


@router.get("/workers")
def list_workers(store: CurrentStore) -> Page[Worker]:
    """Each worker, with its devices and jobs."""
    return Page(data=workers.list_workers(store), has_more=False)


class StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            counts = count_all(self._store)
        except Unavailable:
            counts = None
        yield GaugeMetricFamily("prefloop_database_up", "Whether the database answers.", counts is not None)
        if counts is None:
            return
        jobs = GaugeMetricFamily("prefloop_jobs", "Jobs.", labels=["kind", "status"])
        for labels, count in counts.jobs.items():
            jobs.add_metric(labels, count)
        workers = GaugeMetricFamily("prefloop_workers", "Workers.", labels=["status"])
        for status, count in counts.workers.items():
            workers.add_metric([status], count)
        wanted = GaugeMetricFamily(
            "prefloop_workers_wanted", "Workers that running jobs hold and queued ones need.", labels=["devices"]
        )
        for devices, count in counts.workers_wanted.items():
            wanted.add_metric([str(devices)], count)
        yield jobs
        yield wanted
        yield workers
        yield GaugeMetricFamily("prefloop_datasets", "Uploaded datasets.", counts.datasets)
        yield GaugeMetricFamily("prefloop_model_versions", "Published model versions.", counts.model_versions)
        yield GaugeMetricFamily(
            "prefloop_oldest_queued_seconds", "The age of the oldest queued job.", counts.oldest_queued_seconds
        )
