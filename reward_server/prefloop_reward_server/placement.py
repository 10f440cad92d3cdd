"""Which devices a model goes to, and which models make way for it. Pure arithmetic, so it is tested without a GPU."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil

from prefloop.errors import ModelError, Unavailable

DeviceGroup = tuple[str, ...]


@dataclass(frozen=True)
class Need:
    """A model's size, as estimated before it loads."""

    name: str
    own_bytes: int
    base_bytes: int = 0
    base: Hashable | None = None
    """Names the frozen weights under a LoRA model. Equal names on the same devices are loaded once."""
    cache_bytes: int = 0
    """The part of `own_bytes` that is a policy's KV cache."""


@dataclass(frozen=True)
class Resident:
    """A loaded model. One that spans devices is taken to lie evenly on them."""

    key: Hashable
    devices: DeviceGroup
    storages: Mapping[int, int]
    base: Hashable | None = None
    idle: bool = True
    cache_bytes: int = 0
    """Set aside for a policy's KV cache, whether or not it is sampling."""


@dataclass(frozen=True)
class Placement:
    devices: DeviceGroup
    evict: tuple[Hashable, ...] = ()


def used_bytes(device: str, residents: Sequence[Resident]) -> int:
    return weight_bytes(device, residents) + cache_bytes(device, residents)


def cache_bytes(device: str, residents: Sequence[Resident]) -> int:
    return sum(resident.cache_bytes // len(resident.devices) for resident in residents if device in resident.devices)


def weight_bytes(device: str, residents: Sequence[Resident]) -> int:
    shares = {
        pointer: size // len(resident.devices)
        for resident in residents
        if device in resident.devices
        for pointer, size in resident.storages.items()
    }
    return sum(shares.values())


def place(need: Need, residents: Sequence[Resident], limits: Mapping[str, int]) -> Placement:
    """Use as few devices as can hold the model, then evict as few models, then share a base, then spread out.

    `residents` come least recently used first, and `limits` gives each device's bytes.
    """
    options = [
        (devices, kept)
        for devices in _smallest_groups(need, limits)
        if (kept := _make_room(need, devices, residents, limits)) is not None
    ]
    if not options:
        raise Unavailable(
            f"There is no room for {need.name} beside the models that requests and running jobs are using. "
            "Try again later, or have the operator raise PREFLOOP_REWARD_MEMORY_LIMIT.",
            code="no_room",
        )

    def merit(option: tuple[DeviceGroup, list[Resident]]) -> tuple[int, bool, int]:
        devices, kept = option
        return len(kept), _shares_base(need, devices, kept), _room_left(need, devices, kept, limits)

    devices, kept = max(options, key=merit)
    return Placement(devices, _missing(residents, kept))


def has_room(need: Need, residents: Sequence[Resident], limits: Mapping[str, int]) -> bool:
    """Whether `place` would find some."""
    return any(_make_room(need, devices, residents, limits) is not None for devices in _smallest_groups(need, limits))


def surplus(residents: Sequence[Resident], limits: Mapping[str, int], max_models: int) -> tuple[Hashable, ...]:
    """The idle models to evict, oldest first, until the measured sizes and the count are within the limits."""
    kept = list(residents)
    for resident in residents:
        over = any(used_bytes(device, kept) > limits[device] for device in resident.devices)
        if resident.idle and (over or len(kept) > max_models):
            kept = [other for other in kept if other is not resident]
    return _missing(residents, kept)


def _smallest_groups(need: Need, limits: Mapping[str, int]) -> list[DeviceGroup]:
    for count in range(1, len(limits) + 1):
        if groups := [group for group in combinations(limits, count) if _room_left(need, group, [], limits) >= 0]:
            return groups
    cache = f" {need.cache_bytes / 1e6:,.1f} MB are its KV cache, which PREFLOOP_CHAT_CACHE_TOKENS sizes."
    raise ModelError(
        f"{need.name} needs about {(need.own_bytes + need.base_bytes) / 1e6:,.1f} MB, and the reward server may use "
        f"{sum(limits.values()) / 1e6:,.1f} MB on {', '.join(limits)}. The operator can raise "
        f"PREFLOOP_REWARD_MEMORY_LIMIT or add devices to PREFLOOP_REWARD_DEVICES.{cache if need.cache_bytes else ''}",
        param="model",
        code="model_too_large",
    )


def _make_room(
    need: Need, devices: DeviceGroup, residents: Sequence[Resident], limits: Mapping[str, int]
) -> list[Resident] | None:
    """The models that stay if `need` goes to `devices`, or None if evicting every idle one is not enough."""
    kept = [resident for resident in residents if not resident.idle]
    if _room_left(need, devices, kept, limits) < 0:
        return None
    # Adding back, newest first, spares a model whose eviction would free nothing that is needed.
    for resident in reversed(residents):
        if resident.idle and _room_left(need, devices, [*kept, resident], limits) >= 0:
            kept.append(resident)
    return kept


def _room_left(need: Need, devices: DeviceGroup, residents: Sequence[Resident], limits: Mapping[str, int]) -> int:
    added = need.own_bytes + (0 if _shares_base(need, devices, residents) else need.base_bytes)
    return min(limits[device] - used_bytes(device, residents) for device in devices) - ceil(added / len(devices))


def _shares_base(need: Need, devices: DeviceGroup, residents: Sequence[Resident]) -> bool:
    return need.base is not None and any((other.base, other.devices) == (need.base, devices) for other in residents)


def _missing(residents: Sequence[Resident], kept: Sequence[Resident]) -> tuple[Hashable, ...]:
    staying = {resident.key for resident in kept}
    return tuple(resident.key for resident in residents if resident.key not in staying)
