"""What a job is expected to need: the answer of `prefloop estimate`, and part of a dry run's."""

from collections.abc import Mapping
from typing import Any, Literal

from prefloop.spec.base import Described

GIB = 2**30

Phase = Literal["loading", "training", "update", "sampling", "scoring"]
PHASES: dict[Phase, str] = {
    "loading": "while the reference loads",
    "training": "in a training pass",
    "update": "in an update",
    "sampling": "while it samples replies",
    "scoring": "in a pass without gradients",
}

# Metrics of a job's result. It has the second on a GPU, and the third on a CPU.
ESTIMATED, PEAK, PEAK_RESIDENT = "estimated_memory_bytes", "peak_memory_bytes", "peak_resident_bytes"


def size_text(size_bytes: float) -> str:
    return f"{size_bytes / GIB:,.1f} GiB" if size_bytes >= GIB else f"{size_bytes / 2**20:,.1f} MiB"


def memory_sentence(metrics: Mapping[str, float]) -> str:
    """A result's measured peak, beside its estimate."""
    if PEAK in metrics:
        measured = f"Tensors peaked at {size_text(metrics[PEAK])} on a GPU"
    else:
        measured = f"The trainer peaked at {size_text(metrics[PEAK_RESIDENT])} resident, with Python and its libraries"
    estimated = f"; the estimate was {size_text(metrics[ESTIMATED])} of tensors" if ESTIMATED in metrics else ""
    return f"{measured}{estimated}."


class MemoryParts(Described):
    """Bytes on one device, at the job's peak."""

    weights: int
    """The model, its adapters and a separate critic, with the copies that mixed precision and FSDP make."""
    reference: int
    """The frozen starting policy, where that is a second model."""
    optimizer: int
    """The gradients and AdamW's two moments."""
    activations: int
    """What a micro-batch keeps for the backward pass, and one layer's working memory."""
    logits: int
    """One chunk of scores over the vocabulary."""
    cache: int
    """The keys and values of replies that are being sampled."""


class Remedy(Described):
    changes: dict[str, Any]
    """New values, by the spec's field."""
    memory_bytes: int
    """The estimate with them."""


class Estimate(Described):
    """All figures are for each device."""

    memory_bytes: int
    """The tensors at the job's peak: the sum of `parts`."""
    parts: MemoryParts
    fits: bool | None
    """Whether `needed_bytes` is at most `device_bytes`. Null where that is not known."""
    advice: list[str]
    """Where it does not fit, changes with which it does, cheapest first. Without a device, the cards that it fits."""
    remedies: list[Remedy]
    """The changes of `advice`, for programs."""
    needed_bytes: int
    """`memory_bytes`, and an allowance for the CUDA context or the process, and for fragmentation."""
    device: str | None
    device_bytes: int | None
    devices: int
    cards: list[int]
    """The common sizes of GPU that it fits, in GiB. Empty for a CPU."""
    peak: Phase
    phases: dict[Phase, int]
    """The tensors at the height of each phase."""
    gradient_checkpointing: bool
    """What `model.gradient_checkpointing` comes to."""
    steps: int | None
    """Null where it depends on data that is not at hand, or nothing is trained."""
    rough: bool
    """Whether the model or an option is one that the estimate has not been measured against."""
    assumptions: list[str]

    def verdict(self) -> str:
        need = f"needs about {size_text(self.needed_bytes)}{' on each device' * (self.devices > 1)}"
        if self.device_bytes is None:
            return f"The job {need}."
        outcome = "should fit" if self.fits else "will probably not fit"
        return f"The job {outcome}: it {need}, and {self.device} has {size_text(self.device_bytes)}."

    def warning(self) -> str:
        return f"{self.verdict()} {' Or: '.join(self.advice)}"
