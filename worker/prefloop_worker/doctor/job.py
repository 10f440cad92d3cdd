"""Running the real trainer in this process, and judging what it reports."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch.distributed as dist
from pydantic import BaseModel

from prefloop.files import write_record
from prefloop.spec.jobs import TrainingJob
from prefloop.spec.kinds import parse_spec
from prefloop.storage.layout import Layout, checkpoint_model
from prefloop_worker.doctor.checks import Failed
from prefloop_worker.doctor.lab import Lab, rank
from prefloop_worker.protocol import CheckpointSaved, Event, Finished, Metrics, Progress, Report, Task
from prefloop_worker.training.run import run

# Each says that the job ran otherwise than it was asked to.
_FAULTS = ("option_unavailable", "slow_path", "sampler_mismatch", "bad_checkpoint", "vllm_restarted")


class Job(BaseModel):
    """One attempt, with a list in the place of its supervisor."""

    lab: Lab
    task: Task
    stop_after: int | None = None
    reports: list[Report] = []

    @classmethod
    def run(cls, lab: Lab, name: str, spec: dict[str, Any], *, stop_after: int | None = None) -> Self:
        task = Task(job_id=f"job_{name}", attempt=1, spec=parse_spec(spec), vllm=lab.vllm)
        return cls(lab=lab, task=task, stop_after=stop_after)._run()

    @classmethod
    def earlier(cls, lab: Lab, name: str) -> Self:
        """The job that a check has run under this name, in any process."""
        return cls.model_validate_json((lab.folder / f"job_{name}.json").read_bytes())

    def resume(self) -> Self:
        task = self.task.model_copy(update={"attempt": 2, "resume_from": self._checkpoint})
        return type(self)(lab=self.lab, task=task)._run()

    def _run(self) -> Self:
        run(self.task, self, self.lab.settings)
        if dist.is_initialized():  # only the main rank is reported to, and all must come to the same verdict
            shared = [self.reports]
            dist.broadcast_object_list(shared)
            self.reports = shared[0]
        if faults := [each.message for each in self.reports if isinstance(each, Event) and each.code in _FAULTS]:
            raise Failed(" ".join(faults))
        path = self.event("forward_path")
        fastest = "flex" if self.lab.on_gpu else "tiled" if isinstance(self.task.spec, TrainingJob) else "sdpa"
        wanted = fastest if self.task.spec.model.attention == "auto" else "sdpa"
        if (path.data["path"], path.data["attention"]) != ("packed", wanted):
            raise Failed(f"The job should have run on the packed path with {wanted}. {path.message}")
        if rank() == 0:
            write_record(self.lab.folder / f"{self.task.job_id}.json", self)
        return self

    def report(self, report: Report) -> None:
        self.reports.append(report)

    def stop_requested(self) -> bool:
        return any(isinstance(each, Progress) and each.step == self.stop_after for each in self.reports)

    def event(self, code: str) -> Event:
        return next(each for each in self.reports if isinstance(each, Event) and each.code == code)

    def curve(self, name: str) -> list[float]:
        return [each.values[name] for each in self.reports if isinstance(each, Metrics) and name in each.values]

    @property
    def result(self) -> dict[str, float]:
        return next(each.metrics for each in self.reports if isinstance(each, Finished))

    @property
    def _checkpoint(self) -> Path:
        step = max(each.step for each in self.reports if isinstance(each, CheckpointSaved))
        return Layout(self.lab.settings.artifact_dir).attempt(self.task.job_id, self.task.attempt).checkpoint(step)

    @property
    def checkpoint_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._checkpoint.rglob("*"))

    def publish(self) -> str:
        """Make the last checkpoint's model a version, as far as that takes no database. Returns its name."""
        name = self.task.job_id
        shutil.copytree(
            checkpoint_model(self._checkpoint), Layout(self.lab.settings.artifact_dir).model_version(name, 1)
        )
        return name

    def __str__(self) -> str:
        return f"{self.event('model_loaded').message} Packed path, {self.event('forward_path').data['attention']}."


def require_same_training(attempts: Sequence[Job], usual: Job, tolerance: float) -> float:
    """`attempts` together must have had `usual`'s losses and gradient norms. Returns the relative difference."""
    gaps = []
    for name in ("train/loss", "train/grad_norm"):
        ours, expected = [value for each in attempts for value in each.curve(name)], usual.curve(name)
        gap = math.dist(ours, expected) / math.hypot(*expected) if len(ours) == len(expected) else math.inf
        if not gap <= tolerance:
            raise Failed(f"{name} was {_listed(ours)}, where the job that it is compared with had {_listed(expected)}.")
        gaps.append(gap)
    return max(gaps)


def _listed(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)
