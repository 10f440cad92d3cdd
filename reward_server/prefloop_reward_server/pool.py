"""The models in memory: loaded on demand, and evicted only while nothing uses them."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from prefloop.errors import Unavailable
from prefloop.storage.model_source import ModelSource
from prefloop_reward_server.catalog import pinned_name
from prefloop_reward_server.metrics import ScoringMetrics
from prefloop_reward_server.placement import Need, Resident, cache_bytes, has_room, place, surplus, weight_bytes
from prefloop_reward_server.settings import RewardServerSettings

if TYPE_CHECKING:
    from prefloop_reward_server.loaded import LoadedModel
    from prefloop_reward_server.loader import Loader

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_GIVE_WAY_SECONDS = 60  # longer than a client waits between two tries


@dataclass
class Slot:
    """A model that is loaded, or is about to be."""

    source: ModelSource
    loading: asyncio.Task[LoadedModel]
    model: LoadedModel | None = None
    users: int = 0
    chats: int = 0
    """How many of its users are chat requests."""
    last_used: float = 0.0
    held_until: float = 0.0

    @property
    def held_seconds(self) -> float:
        return max(0.0, self.held_until - time.monotonic())

    def is_idle(self, *, without_chat: bool = False) -> bool:
        if not self.loading.done() or self.held_seconds or self.users > self.chats:
            return False
        return without_chat or not (self.chats or (self.model and self.model.is_sampling))

    def touch(self, keep_alive_seconds: float) -> None:
        self.last_used = time.monotonic()
        self.held_until = max(self.held_until, self.last_used + keep_alive_seconds)


class ModelPool:
    """Used from the event loop only. Models load one at a time on another thread, while the loaded ones score."""

    def __init__(self, settings: RewardServerSettings, metrics: ScoringMetrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._slots: dict[Hashable, Slot] = {}
        self._loader: Loader | None = None
        self._loader_thread = ThreadPoolExecutor(1, thread_name_prefix="loader")
        self._one_load_at_a_time = asyncio.Lock()
        self._loader_work: Future[Any] | None = None
        self._kept_out: dict[Hashable, float] = {}
        """The reward models that only chat leaves no room for, and until when chat gives way to each."""

    @property
    def is_loading(self) -> bool:
        """True also after `close`, which cannot stop a download or an import."""
        return self._loader_work is not None and self._loader_work.running()

    async def start(self) -> None:
        """Import torch and check the devices, which the first request would otherwise wait for."""
        async with self._one_load_at_a_time:
            await self._started_loader()

    @asynccontextmanager
    async def use(
        self, source: ModelSource, keep_alive_seconds: float = 0, *, for_chat: bool = False
    ) -> AsyncIterator[LoadedModel]:
        """The model stays loaded inside the block, and for `keep_alive_seconds` after it."""
        if for_chat:
            self._give_way_to_scoring()
        key = _identity(source)
        if key not in self._slots:
            self._slots[key] = Slot(source, asyncio.create_task(self._load(key, source)))
            self._slots[key].loading.add_done_callback(lambda task: self._forget_if_failed(key, task))
        slot = self._slots[key]
        slot.users += 1
        slot.chats += for_chat
        try:
            # Shielded: a client that times out on a long download finds the model there when it tries again.
            yield await asyncio.shield(slot.loading)
        finally:
            slot.users -= 1
            slot.chats -= for_chat
            slot.touch(keep_alive_seconds)

    def find(self, source: ModelSource) -> LoadedModel | None:
        slot = self._slots.get(_identity(source))
        return slot.model if slot else None

    def loaded(self) -> list[tuple[Slot, LoadedModel]]:
        return [(slot, slot.model) for slot in self._slots.values() if slot.model is not None]

    async def close(self) -> None:
        for slot in self._slots.values():
            slot.loading.cancel()
        self._slots.clear()
        self._loader_thread.shutdown(wait=False, cancel_futures=True)
        if self._loader is not None:
            await asyncio.to_thread(self._loader.close)

    async def _load(self, key: Hashable, source: ModelSource) -> LoadedModel:
        async with self._one_load_at_a_time:
            loader = await self._started_loader()
            need = await self._off_loop(loader.estimate, source)
            self._note_if_kept_out(key, need, loader)
            placement = place(need, self._residents(), loader.limits)
            await self._evict(loader, placement.evict)
            model = self._slots[key].model = await self._off_loop(loader.load, source, need, placement.devices)
            self._metrics.loads.inc()
            await self._evict(loader, surplus(self._residents(), loader.limits, self._settings.reward_max_models))
            return model

    def _note_if_kept_out(self, key: Hashable, need: Need, loader: Loader) -> None:
        """Chats that overlap would never leave their models idle, and so keep a job's reward model out for good."""
        self._kept_out.pop(key, None)
        slot = self._slots[key]
        if slot.users == slot.chats or has_room(need, self._residents(), loader.limits):
            return
        if has_room(need, self._residents(without_chat=True), loader.limits):
            self._kept_out[key] = time.monotonic() + _GIVE_WAY_SECONDS

    def _give_way_to_scoring(self) -> None:
        self._kept_out = {key: until for key, until in self._kept_out.items() if until > time.monotonic()}
        if self._kept_out:
            raise Unavailable(
                "A reward model is waiting for the memory that chat is using. Try again later, or have the operator "
                "raise PREFLOOP_REWARD_MEMORY_LIMIT.",
                code="no_room",
            )

    async def _started_loader(self) -> Loader:
        def build() -> Loader:
            from prefloop_reward_server.loader import Loader

            return Loader(self._settings, self._metrics)

        if self._loader is None:
            self._loader = await self._off_loop(build)
        return self._loader

    def _residents(self, *, without_chat: bool = False) -> list[Resident]:
        """Least recently used first."""
        return [
            Resident(
                _identity(slot.source),
                model.devices,
                model.storages,
                model.base,
                idle=slot.is_idle(without_chat=without_chat),
                cache_bytes=model.cache_bytes,
            )
            for slot, model in sorted(self.loaded(), key=lambda pair: pair[0].last_used)
        ]

    async def _evict(self, loader: Loader, keys: Iterable[Hashable]) -> None:
        names = [pinned_name(self._slots.pop(key).source) for key in keys]
        residents = self._residents()
        self._metrics.models.set(len(residents))
        for device in loader.limits:
            self._metrics.weight_bytes.labels(device).set(weight_bytes(device, residents))
            self._metrics.cache_bytes.labels(device).set(cache_bytes(device, residents))
        if names:
            logger.info("Evicted %s", ", ".join(names))
            self._metrics.evictions.inc(len(names))
            await self._off_loop(loader.release_memory)

    def _forget_if_failed(self, key: Hashable, loading: asyncio.Task[LoadedModel]) -> None:
        if loading.cancelled() or loading.exception() is not None:
            self._slots.pop(key, None)

    async def _off_loop(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._loader_work = self._loader_thread.submit(function, *arguments)
        return await asyncio.wrap_future(self._loader_work)


def _identity(source: ModelSource) -> Hashable:
    """A version that was deleted and published again has its old name, and must not get the old weights."""
    provenance = source.manifest.provenance if source.manifest else None
    return pinned_name(source), provenance and (provenance.job_id, provenance.created_at)
