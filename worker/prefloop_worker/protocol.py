"""What passes between the supervisor and its trainer process: a task one way, reports the other."""

from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field

from prefloop.spec.kinds import AnyJobSpec
from prefloop.spec.records import Promotion
from prefloop.spec.train import default_token_budget


class VllmLaunch(BaseModel):
    """How this worker starts vLLM for the job."""

    command: list[str]
    gpus: list[str] = []
    """As CUDA_VISIBLE_DEVICES names them. Without any, it runs on the CPU."""
    start_seconds: float
    stall_seconds: float


class Gate(BaseModel):
    """A comparison of the version that a job has just published with its alias's holder."""

    model: str
    holder: str
    step: int
    tail: float
    """The chance that the interval lies wholly above the truth."""


class Task(BaseModel):
    """One attempt at a job. Published models in `spec` are pinned to a version."""

    job_id: str
    attempt: int
    spec: AnyJobSpec
    resume_from: Path | None = None
    """Like `older_checkpoints`, within the artifact folder, which each node has in a place of its own."""
    older_checkpoints: list[Path] = []
    """Newest first. One is used only if all that are newer prove damaged."""
    succeeded_at_step: int | None = None
    """Where a job that is now trained further had ended. What ended it there is forgiven."""
    token_budget: int | None = None
    """Replaces the spec's budget after the job has run out of memory."""
    vllm: VllmLaunch | None = None
    gate: Gate | None = None
    """With this, the trainer only compares."""

    def budget_in_force(self, device_type: str) -> int:
        return self.token_budget or self.spec.requested_token_budget() or default_token_budget(device_type)


class Event(BaseModel):
    type: Literal["event"] = "event"
    level: Literal["info", "warning"] = "info"
    code: str
    message: str
    data: dict[str, Any] = {}


class Metrics(BaseModel):
    """Finite values, named `train/loss`, `eval/accuracy` and so on. An attempt reports a name once for a step."""

    type: Literal["metrics"] = "metrics"
    step: int
    values: dict[str, float]


class Progress(BaseModel):
    type: Literal["progress"] = "progress"
    step: int
    total_steps: int
    eta_seconds: float | None = None
    loss: float | None = None
    reward: float | None = None


class Alive(BaseModel):
    """Work is going on within a step, an evaluation or the preparation of data."""

    type: Literal["alive"] = "alive"


class ArtifactSaved(BaseModel):
    """A file in the attempt's artifact folder: a PNG plot, or a JSON table of `columns` and `rows`."""

    type: Literal["artifact"] = "artifact"
    name: str
    step: int


class CheckpointSaved(BaseModel):
    """The attempt's checkpoint for `step` is complete, and all metrics up to that step have been reported."""

    type: Literal["checkpoint"] = "checkpoint"
    step: int
    best_step: int | None
    """The checkpoint that must be kept, which an earlier attempt may have written."""


class Restored(BaseModel):
    """The checkpoint of `step` is loaded, and any newer one is damaged. This comes before all metrics."""

    type: Literal["restored"] = "restored"
    step: int


class Finished(BaseModel):
    type: Literal["finished"] = "finished"
    publish_step: int | None
    """The checkpoint to publish; None for an `evaluate` job."""
    metrics: dict[str, float]
    warnings: list[Event] = []
    """About the model that is published, whose version only the supervisor knows."""
    promotion: Promotion | None = None
    """The supervisor adds it, in the transaction that moves the alias."""


class Stopped(BaseModel):
    """The trainer was asked to stop, and has saved what there was to save."""

    type: Literal["stopped"] = "stopped"


class Failed(BaseModel):
    type: Literal["failed"] = "failed"
    code: str
    message: str
    param: str | None = None
    token_budget: int | None = None
    """After running out of memory: the budget in force, if a smaller one could help."""
    transient: bool = False
    """Something was down, and the job may well work a little later."""


Report = Annotated[
    Event | Metrics | Progress | Alive | ArtifactSaved | CheckpointSaved | Restored | Finished | Stopped | Failed,
    Field(discriminator="type"),
]


class Link(Protocol):
    """The trainer's end of the connection to its supervisor."""

    def report(self, report: Report) -> None: ...

    def stop_requested(self) -> bool: ...
