"""What a published name means now."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from prefloop.errors import PrefloopError
from prefloop.settings import Settings
from prefloop.storage.base import StorageUnavailable
from prefloop.storage.model_source import ModelSource
from prefloop.storage.opening import open_storage
from prefloop.storage.sources import find_published

_REMEMBERED_NAMES = 1024


@dataclass(frozen=True)
class _Lookup:
    begun_at: float
    answer: asyncio.Future[ModelSource | None]


class PublishedNames:
    """Used from the event loop only.

    A folder is read afresh for each request. A bucket's answer serves for `stale_seconds`, which whoever publishes or
    moves an alias waits out, and also for as long as the bucket is down, so that loaded models go on scoring.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._stale_seconds = settings, open_storage(settings).stale_seconds
        self._lookups: dict[str, _Lookup] = {}
        self._known: dict[str, ModelSource | None] = {}
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="bucket-lookup")

    async def find(self, name: str) -> ModelSource | None:
        if not self._stale_seconds:
            return find_published(name, self._settings)
        lookup = self._lookups.pop(name, None)
        if lookup is None or time.monotonic() - lookup.begun_at > self._stale_seconds:
            begun_at, loop = time.monotonic(), asyncio.get_running_loop()
            lookup = _Lookup(begun_at, loop.run_in_executor(self._threads, find_published, name, self._settings))
        self._lookups[name] = lookup
        for oldest in list(self._lookups)[:-_REMEMBERED_NAMES]:
            del self._lookups[oldest]
            self._known.pop(oldest, None)
        try:
            self._known[name] = await asyncio.shield(lookup.answer)
        except StorageUnavailable:
            if name not in self._known:
                raise
        except PrefloopError:
            self._known.pop(name, None)
            raise
        source = self._known[name]
        return source and replace(source)  # a copy, since a source keeps what it fetches in the cache

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
