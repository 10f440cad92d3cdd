"""The `data` section of a spec."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from prefloop.spec.base import Count, Name, Strict
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.model import ModelName, Revision

LongRows = Literal["truncate", "drop", "error"]


def _check_dataset_id(value: str) -> str:
    if not re.fullmatch(r"ds_[0-9A-Za-z]{1,64}", value):
        raise ValueError(
            f"{value[:80]!r} is not a dataset id. Upload the file to POST /v1/datasets and give the id (ds_…), "
            "let `prefloop submit` upload it, or name a hub data set as {hub: owner/name}"
        )
    return value


class HubDataset(IntakeOptions):
    hub: ModelName
    """A hub data set's id, or a folder under PREFLOOP_MODEL_DIRS."""
    split: str = Field("train", max_length=200)
    """The split to read."""
    config: str | None = Field(None, max_length=200)
    """The data set's configuration, where it has several."""
    revision: Revision | None = None
    """A branch, tag or commit."""
    max_rows: Count | None = None
    """Read only this many rows from the start."""


def _source_tag(value: Any) -> str:
    return "<hub>" if isinstance(value, dict | HubDataset) else "<id>"


def _sources_tag(value: Any) -> str:
    hub_fields_only = isinstance(value, dict) and ("hub" in value or "split" in value)
    return "<named>" if isinstance(value, dict) and not hub_fields_only else "<one>"


DatasetSource = Annotated[
    Annotated[str, AfterValidator(_check_dataset_id), Tag("<id>")] | Annotated[HubDataset, Tag("<hub>")],
    Discriminator(_source_tag),
]
DatasetSources = Annotated[
    Annotated[DatasetSource, Tag("<one>")]
    | Annotated[dict[Name, DatasetSource], Field(min_length=1, max_length=32), Tag("<named>")],
    Discriminator(_sources_tag),
]


class _DataSpec(Strict):
    eval: DatasetSources | None = None
    """Held-out data: one dataset, or a map from names to several. The first one decides which checkpoint is best.
    Left out: `eval_fraction` of the training prompts is held out."""
    max_length: int | None = Field(None, ge=8, le=10_000_000)
    """The most tokens in a prompt and its reply. Left out: 1,024, or the model's window if that is smaller;
    a published model keeps its own limit."""
    long_rows: LongRows = "truncate"
    """What happens to a longer row: `truncate` cuts the prompt's start and then the reply's end, `drop` leaves it out,
    `error` fails the job. Each is counted."""

    @property
    def eval_sets(self) -> dict[str, str | HubDataset]:
        """The evaluation datasets by name. A single one is named `eval`."""
        if self.eval is None:
            return {}
        return dict(self.eval) if isinstance(self.eval, dict) else {"eval": self.eval}


class TrainingData(_DataSpec):
    train: DatasetSource
    """An uploaded dataset's id, or a hub data set."""
    eval_fraction: float = Field(0.05, ge=0, le=0.9)
    """The share of prompts to hold out when `eval` is left out. 0 turns evaluation off."""
    eval_split: Literal["stable", "exact"] = "stable"
    """`stable` places each prompt by its own hash, so added rows move none, and holds out about `eval_fraction`.
    `exact` holds out just that share of the prompts at hand."""

    @property
    def evaluates(self) -> bool:
        return self.eval is not None or self.eval_fraction > 0


class EvaluationData(_DataSpec):
    eval: DatasetSources
    """The data to evaluate on: one dataset, or a map from names to several."""
