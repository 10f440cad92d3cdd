"""Which prompts a model was trained on, from its recorded spec and the datasets that are still stored."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from prefloop.data.splitting import Indices, replies_key, split_rows
from prefloop.errors import NotFound
from prefloop.rendering.demonstrations import demonstration
from prefloop.rendering.styles import prompt_text
from prefloop.settings import Settings
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.jobs import TrainedTurns
from prefloop.spec.rows import Row, prompt_key
from prefloop.storage.base import Pulse, no_pulse
from prefloop.storage.datasets import open_dataset
from prefloop.storage.manifest import Provenance
from prefloop.storage.model_source import ModelSource
from prefloop.storage.opening import open_storage
from prefloop.storage.sources import find_published


def exposure_key(row: Row) -> int:
    """A row with an empty prompt is known by its replies."""
    return replies_key(row) or prompt_key(row.prompt)


@dataclass
class TrainedPrompts:
    """Those of a version, and of the published versions that it was trained from. Held-out prompts are not among them.

    A row that a job left out, as too long or by stopping early, still counts.
    """

    keys: set[int] = field(default_factory=set)
    unknown: list[str] = field(default_factory=list)
    """What it was also trained on, and cannot be read any more."""

    def __contains__(self, row: Row) -> bool:
        return exposure_key(row) in self.keys

    @classmethod
    def of(cls, source: ModelSource, settings: Settings) -> "TrainedPrompts":
        return TrainingDataReader(settings).trained_prompts(source)


class TrainingDataReader:
    """Reads each dataset once, however many versions were trained on it."""

    def __init__(self, settings: Settings, pulse: Pulse = no_pulse) -> None:
        self._settings, self._storage, self._pulse = settings, open_storage(settings), pulse
        self._read: dict[tuple[Path, TrainedTurns | None], Indices] = {}

    def trained_prompts(self, source: ModelSource) -> TrainedPrompts:
        """Of a model that was not trained here, nothing is known."""
        trained, manifest = TrainedPrompts(), source.manifest
        while manifest and manifest.provenance:
            self._add(trained, manifest.provenance)
            base, made_at = manifest.base, manifest.provenance.created_at
            try:
                found = find_published(base.name, self._settings) if base.origin == "published" else None
            except (NotFound, OSError, ValueError):
                trained.unknown.append(f"the data of {base.name}")
                break
            manifest = found.manifest if found else None
            # A number is never used twice, so only a model from another installation could lead in a circle.
            if manifest and manifest.provenance and manifest.provenance.created_at >= made_at:
                break
        return trained

    def _add(self, trained: TrainedPrompts, provenance: Provenance) -> None:
        spec, layout, parts = provenance.spec, self._storage.layout, []
        data = TrainingData.model_validate({"eval_split": "exact"} | spec["data"])  # release 1 had no other
        for name, (source, _) in data.sources.items():
            is_hub = isinstance(source, HubDataset)
            folder = layout.job_cache(provenance.job_id) / f"hub-{name}" if is_hub else layout.dataset(str(source))
            try:
                parts.append(self._keys(folder, spec.get("sft", {}).get("train_on")))
            except (NotFound, OSError, ValueError):
                trained.unknown.append(source if isinstance(source, str) else source.hub)
        if sum(map(len, parts)):
            keys = np.concatenate(parts)
            division = split_rows(keys[:, 0], np.zeros(len(keys)), data, spec["train"]["seed"])
            trained.keys.update(keys[division.train].ravel().tolist())

    def _keys(self, folder: Path, turns: TrainedTurns | None) -> Indices:
        """[rows, 2]: the key by which the job placed a row on one side of its split, and the row's own."""
        if (folder, turns) not in self._read:
            keys = []
            for row in open_dataset(self._storage, folder, self._pulse):
                self._pulse()
                own = exposure_key(row)
                if turns is None:
                    keys.append((own, own))
                elif item := demonstration(row, last_only=turns == "last"):  # whose prompt ends at its first reply
                    keys.append((prompt_key(item.prompt) if prompt_text(item.prompt) else own, own))
            self._read[folder, turns] = np.array(keys, np.int64).reshape(-1, 2)
        return self._read[folder, turns]
