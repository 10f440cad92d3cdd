"""A model in memory, with the thread that runs it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from prefloop_reward_server.placement import DeviceGroup

if TYPE_CHECKING:
    from prefloop.modeling.forward.network import Network
    from prefloop.modeling.forward.policy import Policy
    from prefloop.modeling.scorer import Scorer
    from prefloop.rendering.parsing import ReplyParser
    from prefloop_reward_server.batcher import Batcher
    from prefloop_reward_server.chat.sampling import SamplingThread


@dataclass(frozen=True)
class LoadedModel:
    name: str
    """Its pinned name."""
    network: Network
    storages: Mapping[int, int]
    devices: DeviceGroup
    base: Hashable | None
    warnings: list[str]
    cache_bytes: int = field(default=0, kw_only=True)

    @property
    def is_sampling(self) -> bool:
        return False


@dataclass(frozen=True)
class LoadedScorer(LoadedModel):
    scorer: Scorer
    batcher: Batcher


@dataclass(frozen=True)
class LoadedPolicy(LoadedModel):
    network: Policy
    parser: ReplyParser
    sampler: SamplingThread
    system_prompt: str | None

    @property
    def is_sampling(self) -> bool:
        return self.sampler.holds(self.network)
