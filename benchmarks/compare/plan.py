"""What passes between the command and a contender's process.

Nothing that a peer imports may import Prefloop, since a peer can have an environment of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

from pydantic import BaseModel

Work = Literal["reward-model", "sft", "dpo", "kto", "ppo", "grpo", "best-of", "clients"]
WITH_REFERENCE_CACHE = ("dpo", "kto")

MAX_LENGTH = 1024
LEARNING_RATE = 1e-5
WARM_UP_ROWS = 2
SAMPLE_DATASET = "ds_sample"
WARM_UP_DATASET = "ds_warmup"
CLIENTS = 32

PRECOMPUTED, PADDING_FREE, PACKING = "reference precomputed", "padding-free", "packing"

PPO_PROMPT_TOKENS = 64
PPO_NEW_TOKENS = 32
PPO_EPOCHS = 2
PPO_MINIBATCH = 16

GRPO_GROUP = 8
GRPO_NEW_TOKENS = 64
GROUP_BY_GROUP, PAGED = "sampling one group at a time", "continuous batching"
GRPO_SAMPLING = {"step": None, "group": GROUP_BY_GROUP, "paged": PAGED}


class Row(BaseModel):
    """A pair, a conversation, a labelled completion, a prompt, or a request, as the ids that both sides read."""

    texts: list[list[int]]
    reply_start: int = 0
    spans: list[list[tuple[int, int]]] = []
    """In `sft` and `dpo`: for each text, the ranges of the ids that count."""
    label: bool = True
    inputs: list[dict[str, object]] = []
    """The same texts, as the body of a request holds them."""

    @property
    def longest(self) -> int:
        return max(map(len, self.texts))


def warm_up_indices(rows: Sequence[Row]) -> list[int]:
    """The shortest rows. Both sides' loss on them is compared, so one has several turns that count, if any has."""
    several = (index for index, row in enumerate(rows) if index and sum(map(len, row.spans)) > len(row.texts))
    return [0, next(several, 1)]


class Terms(BaseModel):
    """All that two results must have in common to be compared. Stored results are keyed by it."""

    version: int = 1
    work: Work
    model: str
    revision: str | None
    template: str | None = None
    """A chat template, for `sft` on a model that has none."""
    machine: str
    device: str
    dtype: str
    lora_rank: int
    """0 is full tuning."""
    epochs: int
    rows: list[Row]
    """Shortest first."""


class Setting(BaseModel):
    """One way to run a peer."""

    batch: int | None = None
    option: str | None = None

    def __str__(self) -> str:
        return ", ".join(part for part in (self.batch and f"batch {self.batch}", self.option) if part)


class Plan(BaseModel):
    terms: Terms
    scratch: Path
    runs: int
    settings: list[Setting] = [Setting()]
    """A peer runs each in turn, and gives a result for each."""
    token_budget: int | None = None
    profile: bool = False
    max_length: int = MAX_LENGTH
    checkpointing: bool = False
    """Whether a peer computes its activations again in the backward pass."""

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def reward_model(self) -> Path:
        return self.scratch / "reward-model"


class Result(BaseModel):
    contender: str
    setting: Setting = Setting()
    seconds: list[float]
    """One for each run."""
    memory_bytes: int
    trained_weights: int = 0
    scores: list[float] = []
    first_step: dict[str, float] = {}
    """In `sft` and `dpo`: what the warm-up measured, before any weight had changed, by Prefloop's names."""
    reply_tokens: float | None = None
    """The mean length of sampled replies."""

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.contender, str(self.setting))))


@dataclass
class Comparison:
    terms: Terms
    prefloop: Result | None = None
    peers: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class BenchmarkError(Exception):
    """Ends the command with this message."""
