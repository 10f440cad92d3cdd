"""Running Prefloop's real trainer in this process, with a stopwatch in place of its supervisor."""

import inspect
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from safetensors import safe_open

from benchmarks.compare import checksum, machine
from benchmarks.compare.plan import GRPO_GROUP
from prefloop.settings import Settings
from prefloop.spec.kinds import parse_spec
from prefloop.storage.layout import Layout
from prefloop_worker.protocol import CheckpointSaved, Finished, Metrics, Progress, Report, Task
from prefloop_worker.training.run import run


def local_settings(home: Path, *models: str | Path, **values: Any) -> Settings:
    """Settings under which those of `models` that are folders may be named."""
    return Settings(home=home, model_dirs=[Path(model) for model in models if Path(model).is_dir()], **values)


def model_name(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def grpo_fields(new_tokens: int) -> dict[str, Any]:
    return {
        "rewards": [{"python": {"source": inspect.getsource(checksum), "function": "checksum"}}],
        "generation": {"max_new_tokens": new_tokens},
        "grpo": {"group_size": GRPO_GROUP},
    }


@dataclass
class TimedJob:
    settings: Settings
    spec: dict[str, Any]
    resume_from: Path | None = None
    steps: float = math.inf
    """Ask for a stop after this many."""
    on_progress: Callable[[], None] = lambda: None
    job_id: str = field(default_factory=lambda: f"job_{uuid.uuid4().hex}")
    reports: list[Report] = field(default_factory=list)
    moments: list[float] = field(default_factory=list)
    """When the first step began, and when each ended."""

    def run(self) -> "TimedJob":
        machine.release_memory()
        task = Task(job_id=self.job_id, attempt=1, spec=parse_spec(self.spec), resume_from=self.resume_from)
        run(task, self, self.settings)
        return self

    def report(self, report: Report) -> None:
        self.reports.append(report)
        if isinstance(report, Progress):
            self.moments.append(machine.now())
            self.on_progress()

    def stop_requested(self) -> bool:
        return len(self.moments) > self.steps

    @property
    def step_seconds(self) -> list[float]:
        """What `train_seconds` sums, and the reporting of each step's metrics besides."""
        return [end - start for start, end in pairwise(self.moments)]

    @property
    def result(self) -> dict[str, float]:
        return next(report.metrics for report in self.reports if isinstance(report, Finished))

    def curve(self, name: str) -> list[float]:
        return [report.values[name] for report in self.reports if isinstance(report, Metrics) and name in report.values]

    @property
    def checkpoint(self) -> Path:
        step = [report.step for report in self.reports if isinstance(report, CheckpointSaved)][-1]
        return Layout(self.settings.artifact_dir).attempt(self.job_id, 1).checkpoint(step)

    @property
    def trained_weights(self) -> int:
        with safe_open(self.checkpoint / "state.safetensors", "pt") as state:
            names = [name for name in list(state.keys()) if name.startswith("weight/")]
            return sum(math.prod(state.get_slice(name).get_shape()) for name in names)
