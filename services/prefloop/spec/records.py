"""What the API serves, and its small request bodies."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from prefloop.spec.base import Count, Described, Name, Strict
from prefloop.spec.estimate import Estimate
from prefloop.spec.kinds import KINDS
from prefloop.spec.model import ModelKind
from prefloop.spec.preview import Preview, Unchecked
from prefloop.spec.report import DatasetReport
from prefloop.spec.rows import TemplateInputs
from prefloop.spec.scoring import SentPrompt, SentReply
from prefloop.spec.train import MOST_NODES

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
EventLevel = Literal["info", "warning", "error"]
ENDED: tuple[JobStatus, ...] = ("succeeded", "failed", "cancelled")
COMPARISON_WARNINGS = (
    "trained_on_eval",
    "wins_by_length",
    "judge_inconsistent",
    "verdicts_missing",
    "baseline_rows_cut",
    "rows_not_compared",
)
COMPARISON_CAVEATS = (*COMPARISON_WARNINGS, "few_eval_prompts")
"""What a comparison's report shows."""

Item = TypeVar("Item")


class Page(Described, Generic[Item]):
    data: list[Item]
    has_more: bool
    """Whether more follow. Pass the last item's `id` as `after` to get them."""


class Dataset(DatasetReport):
    id: str
    name: str
    created_at: datetime


class JobProgress(Described):
    step: int = 0
    total_steps: int | None = None
    eta_seconds: float | None = None
    loss: float | None = None
    reward: float | None = None
    """The last step's mean, where the job learns from rewards. Its loss then says nothing of progress."""


class JobError(Described):
    code: str
    message: str
    param: str | None = None


class Promotion(Described):
    alias: str
    """As name@alias."""
    moved: bool
    holder: str | None
    """The version that had the alias when this was decided."""
    message: str
    """Why it moved, or did not."""
    metrics: dict[str, float] = {}
    """Of the comparison with the holder, if there was one."""
    confidence: float | None = None
    """Of the interval that decided: 0.95, or more where the job picked the best of several checkpoints."""


class JobResult(Described):
    model: str | None
    """The published version, as name@version. An `evaluate` job publishes none."""
    metrics: dict[str, float]
    promotion: Promotion | None = None
    """What came of the spec's `promote`."""


class Compared(Described):
    model: str
    baseline: str | None
    """A gate has none where no version had the alias."""


class Waiting(Described):
    code: Literal["after", "no_worker", "too_few_devices", "workers_busy", "starting"]
    message: str


class Job(Described):
    id: str
    # Not a Literal, so that this client can list the jobs of a later server, which has more kinds.
    kind: Annotated[str, Field(json_schema_extra={"enum": [*KINDS]})]
    name: str
    status: JobStatus
    attempt: int
    """How many times a worker has taken the job."""
    priority: int
    progress: JobProgress
    waiting: Waiting | None = None
    """Why a queued job has not started."""
    cancel_requested: bool
    error: JobError | None
    result: JobResult | None
    """Of the last time that the job succeeded. It stays while the job is trained further, however that ends."""
    spec: dict[str, Any]
    """The spec, with its defaults filled in."""
    pins: dict[str, str]
    """The version of each published model that the spec names, by field. Fixed when the job first starts."""
    compared: Compared | None = None
    """The two sides of an evaluation with a `baseline`, or of the decision in `result.promotion`."""
    worker: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobEvent(Described):
    id: int
    """Counts a job's events from 1, without gaps."""
    attempt: int
    created_at: datetime
    level: EventLevel
    code: str
    message: str
    data: dict[str, Any]


class MetricSeries(Described):
    name: str
    steps: list[int]
    values: list[float]
    points: int
    """How many points are stored. A thinned curve has fewer, evenly spaced, with the first and the last."""


class Checkpoint(Described):
    step: int
    attempt: int
    best: bool
    """Whether evaluation has found none better."""
    metrics: dict[str, float]
    created_at: datetime


class Artifact(Described):
    name: str
    attempt: int
    step: int
    media_type: str
    size_bytes: int
    created_at: datetime


class Lineage(Described):
    job_id: str
    job_kind: str | None = None
    step: int
    base: str
    """A hub id, a published version or a folder."""
    base_origin: Literal["hub", "published", "folder"]
    base_revision: str | None
    datasets: list[str]
    feedback: dict[str, str] = {}
    """For each feedback collection, which of `datasets` is its snapshot."""
    reward_models: list[str]


class HubPush(Described):
    repo: str
    private: bool
    merged: bool = False
    status: Literal["queued", "running", "succeeded", "failed"]
    url: str | None
    error: str | None


class Headline(Described):
    name: str
    label: str
    value: float


class ModelVersion(Described):
    id: str
    """name@version."""
    name: str
    version: int
    kind: ModelKind
    weights: Literal["lora", "full"]
    aliases: list[str] = []
    metrics: dict[str, float]
    headline: Headline | None = None
    """The most telling of `metrics`, for its job's kind."""
    lineage: Lineage
    hub_push: HubPush | None
    created_at: datetime


class Publication(ModelVersion):
    is_new: bool = True
    """False where the checkpoint already was this version, so that nothing has changed."""
    newest: str | None = None
    """The version that the bare name means."""


class Model(Described):
    name: str
    versions: list[ModelVersion]
    """Newest first."""


class Device(Described):
    id: str
    """`cpu`, or `cuda:` and the GPU's index or UUID."""
    name: str
    memory_bytes: int | None = None


class Worker(Described):
    id: str
    host: str
    pid: int
    status: Literal["idle", "busy", "stopping", "lost"]
    devices: list[Device]
    vllm: bool = False
    """Whether it takes jobs with `generation.engine: vllm`."""
    jobs: list[str]
    started_at: datetime
    seen_at: datetime


class ResumeRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    max_steps: Count | None = None
    """Train until this many steps in all. It can only rise; with it, a succeeded job can go on too."""
    from_step: int | None = Field(None, ge=0, le=1_000_000_000)
    """Go on from this step's checkpoint, and delete the later ones. 0 starts over. Left out: the newest."""
    devices: int | None = Field(None, ge=1, le=64)
    """Go on with this as `resources.devices`. A checkpoint fits any number."""
    nodes: int | None = Field(None, ge=1, le=MOST_NODES)
    """Go on with this as `resources.nodes`."""
    strategy: Literal["ddp", "fsdp"] | None = None
    """Go on with this as `resources.strategy`."""


class PublishRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    step: int | None = Field(None, ge=0, le=1_000_000_000)
    """The checkpoint's step. Left out: the best one, or else the newest."""
    name: Name | None = None
    """Left out: the job's name."""


class TrialRequest(Strict, TemplateInputs):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "What is 2 + 2?", "responses": ["5", "4"]}]})

    prompt: SentPrompt
    responses: list[SentReply] = Field(min_length=1, max_length=64)
    truncate: bool = False
    """Cut what is too long for the model instead of refusing it: first the prompt's start, then the response's end."""


class DryRun(Described):
    spec: dict[str, Any]
    """The spec, with its defaults filled in."""
    preview: Preview | None
    """What the model will see. Null where the model cannot be read yet, and `warnings` then says why."""
    estimate: Estimate | None = None
    """The memory, for the smallest worker that could take the job or, with none, for a GPU of any size.
    Null where the model's config cannot be read yet."""
    warnings: list[str] = []
    unchecked: list[Unchecked] = []
    """What could not be found out yet, and may still fail the job."""
