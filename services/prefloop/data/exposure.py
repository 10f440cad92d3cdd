"""Which prompts a model was trained on, from its recorded spec and the datasets that are still stored."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from prefloop.data.splitting import replies_key, split_rows
from prefloop.errors import NotFound
from prefloop.settings import Settings
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.rows import Row, prompt_key
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import Provenance
from prefloop.storage.model_source import ModelSource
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
    """What it was also trained on, and cannot be read any more: a deleted dataset, or the data of a deleted version."""

    def __contains__(self, row: Row) -> bool:
        return exposure_key(row) in self.keys

    @classmethod
    def of(cls, source: ModelSource, settings: Settings, pulse: Callable[[], None] = lambda: None) -> "TrainedPrompts":
        """This reads all its training data. Of a model that was not trained here, nothing is known."""
        trained, manifest = cls(), source.manifest
        while manifest and manifest.provenance:
            trained._add(manifest.provenance, Layout(settings.artifact_dir), pulse)
            try:
                base = find_published(manifest.base.name, settings) if manifest.base.origin == "published" else None
            except NotFound:
                trained.unknown.append(f"the data of {manifest.base.name}")
                break
            # A number is never used twice, so only a model from another installation could lead in a circle.
            made_at, manifest = manifest.provenance.created_at, base.manifest if base else None
            if manifest and manifest.provenance and manifest.provenance.created_at >= made_at:
                break
        return trained

    def _add(self, provenance: Provenance, layout: Layout, pulse: Callable[[], None]) -> None:
        data = TrainingData.model_validate({"eval_split": "exact"} | provenance.spec["data"])  # release 1 had no other
        keys: list[int] = []
        for name, (source, _) in data.sources.items():
            is_hub = isinstance(source, HubDataset)
            folder = layout.job_cache(provenance.job_id) / f"hub-{name}" if is_hub else layout.dataset(str(source))
            try:
                for row in StoredDataset(folder):
                    keys.append(exposure_key(row))
                    pulse()
            except NotFound:
                self.unknown.append(source if isinstance(source, str) else source.hub)
        if keys:
            groups = np.array(keys, np.int64)
            division = split_rows(groups, np.zeros_like(groups), data, provenance.spec["train"]["seed"])
            self.keys.update(groups[division.train].tolist())
