"""What the timing loop asks of each side."""

from typing import Any, NamedTuple, Protocol

from benchmarks.compare.plan import Row


class PeerSetting(NamedTuple):
    batch: int
    """Rows in a micro-batch."""
    checkpointing: bool = False

    def __str__(self) -> str:
        return f"batch {self.batch}{', checkpointing' if self.checkpointing else ''}"


PEER_SETTINGS = {
    "reward-model": [PeerSetting(1), PeerSetting(2, checkpointing=True), PeerSetting(1, checkpointing=True)],
    "kto": [PeerSetting(4), PeerSetting(2), PeerSetting(4, checkpointing=True)],
    "ppo": [PeerSetting(8), PeerSetting(4), PeerSetting(8, checkpointing=True)],
    "sampling": [PeerSetting(64), PeerSetting(32)],
    "sft": [PeerSetting(4), PeerSetting(2), PeerSetting(4, checkpointing=True)],
    "grpo": [PeerSetting(4), PeerSetting(2), PeerSetting(4, checkpointing=True)],
    "dpo": [PeerSetting(2), PeerSetting(1), PeerSetting(2, checkpointing=True)],
}
"""A peer runs at the first that fits in memory. Each first one gives a pass 4,000 tokens or more, to fill a GPU."""


class Timing(NamedTuple):
    seconds: float
    sampled_tokens: int = 0
    computed_tokens: int | None = None
    """From a side whose passes no hook can count, since a CUDA graph replays them."""


class Contender(Protocol):
    model: Any
    setting: str
    trained_weights: int

    def step(self, number: int, rows: list[Row]) -> Timing:
        """One whole step, counted from 1. It can be asked for the same one again, and then does the same work."""
