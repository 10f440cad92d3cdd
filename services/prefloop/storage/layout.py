"""Where things lie in the artifact folder, and under which keys in a bucket.

datasets/<id>/
models/<name>/<version>/                    a model folder: manifest, weights, tokenizer
models/<name>/aliases.json                  the version of each alias
jobs/<id>/cache/                            hub rows and token ids, shared by the job's attempts
jobs/<id>/attempt-<n>/trainer.log           and node-<k>.log for each further node
jobs/<id>/attempt-<n>/artifacts/            plots and tables
jobs/<id>/attempt-<n>/vllm/                 the weights that vLLM reads, while the attempt runs
jobs/<id>/attempt-<n>/checkpoints/step-<n>/ what resuming needs, and a model folder in model/
"""

import re
from dataclasses import dataclass
from pathlib import Path

from prefloop.errors import NotFound
from prefloop.spec.base import NAME_PATTERN

CHECKPOINT_MODEL = "model"


@dataclass(frozen=True)
class AttemptFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "trainer.log"

    def node_log(self, node: int) -> Path:
        return self.path / f"node-{node}.log" if node else self.log

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @property
    def vllm(self) -> Path:
        return self.path / "vllm"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step}"


def checkpoint_model(checkpoint: Path) -> Path:
    """The model folder inside a checkpoint, ready to publish."""
    return checkpoint / CHECKPOINT_MODEL


@dataclass(frozen=True)
class Layout:
    root: Path

    def dataset(self, dataset_id: str) -> Path:
        return self.root / "datasets" / _segment(dataset_id)

    @property
    def models(self) -> Path:
        return self.root / "models"

    def model(self, name: str) -> Path:
        return self.models / _segment(name)

    def model_version(self, name: str, version: int) -> Path:
        return self.model(name) / str(version)

    def aliases(self, name: str) -> Path:
        return self.model(name) / "aliases.json"

    def job(self, job_id: str) -> Path:
        return self.root / "jobs" / _segment(job_id)

    def job_cache(self, job_id: str) -> Path:
        return self.job(job_id) / "cache"

    def attempt(self, job_id: str, attempt: int) -> AttemptFolder:
        return AttemptFolder(self.job(job_id) / f"attempt-{attempt}")


def _segment(name: str) -> str:
    """Names come from users, and must not climb out of the folder."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise NotFound(f"Nothing is named {name[:100]!a}.")
    return name
