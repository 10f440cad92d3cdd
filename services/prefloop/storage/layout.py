"""Where things lie in the artifact folder.

datasets/<id>/
models/<name>/<version>/                    a model folder: manifest, weights, tokenizer
models/<name>/aliases.json                  the version of each alias
jobs/<id>/cache/                            hub rows and token ids, shared by the job's attempts
jobs/<id>/attempt-<n>/trainer.log
jobs/<id>/attempt-<n>/artifacts/            plots and tables
jobs/<id>/attempt-<n>/vllm/                 the weights that vLLM reads, while the attempt runs
jobs/<id>/attempt-<n>/checkpoints/step-<n>/ what resuming needs, and a model folder in model/
"""

import re
from dataclasses import dataclass
from pathlib import Path

from prefloop.errors import NotFound
from prefloop.spec.base import NAME_PATTERN


@dataclass(frozen=True)
class AttemptFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "trainer.log"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @property
    def vllm(self) -> Path:
        return self.path / "vllm"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}"


def checkpoint_model(checkpoint: Path) -> Path:
    """The model folder inside a checkpoint, ready to publish."""
    return checkpoint / "model"


@dataclass(frozen=True)
class Layout:
    root: Path

    def dataset(self, dataset_id: str) -> Path:
        return self.root / "datasets" / _segment(dataset_id)

    def model(self, name: str) -> Path:
        return self.root / "models" / _segment(name)

    def model_version(self, name: str, version: int) -> Path:
        return self.model(name) / str(version)

    def model_versions(self, name: str) -> list[int]:
        """The published versions of a model, oldest first."""
        return sorted(int(path.name) for path in self.model(name).glob("[0-9]*") if path.name.isdigit())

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
