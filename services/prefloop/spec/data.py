"""The `data` section of a spec."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from prefloop.spec.base import NAME_PATTERN, Count, Described, Name, Strict, suggest
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.model import ModelName, Revision
from prefloop.spec.rows import optional

LongRows = Literal["truncate", "drop", "error"]

_DATASET_ID = re.compile(r"ds_[0-9A-Za-z]{1,64}")


def is_collection_name(value: object) -> bool:
    """Never a dataset's id, since `eval: {feedback: ds_…}` is an evaluation set that is named `feedback`."""
    return isinstance(value, str) and bool(re.fullmatch(NAME_PATTERN, value)) and not _DATASET_ID.fullmatch(value)


def _check_dataset_id(value: str) -> str:
    if not _DATASET_ID.fullmatch(value):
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


DatasetId = Annotated[str, AfterValidator(_check_dataset_id)]


class FeedbackSource(Strict):
    feedback: Name
    """A feedback collection, which is read as it is when the job is submitted."""
    snapshot: DatasetId | None = optional()
    """The dataset that holds those rows. Each submission sets it anew; to read an old one, give its id alone."""


def _is_feedback(value: Any) -> bool:
    return isinstance(value, FeedbackSource) or (isinstance(value, dict) and "feedback" in value)


def _source_tag(value: Any) -> str:
    if _is_feedback(value):
        return "<feedback>"
    return "<hub>" if isinstance(value, dict | HubDataset) else "<id>"


def _sources_tag(value: Any) -> str:
    if not isinstance(value, dict) or "hub" in value or "split" in value:
        return "<one>"
    return "<one>" if is_collection_name(value.get("feedback")) else "<named>"


DatasetSource = Annotated[
    Annotated[DatasetId, Tag("<id>")]
    | Annotated[HubDataset, Tag("<hub>")]
    | Annotated[FeedbackSource, Tag("<feedback>")],
    Discriminator(_source_tag),
]
DatasetSources = Annotated[
    Annotated[DatasetSource, Tag("<one>")]
    | Annotated[dict[Name, DatasetSource], Field(min_length=1, max_length=32), Tag("<named>")],
    Discriminator(_sources_tag),
]


class Repeated(Strict):
    repeat: int = Field(1, ge=1, le=100)
    """How often an epoch trains on each of its rows. Held-out rows are never repeated."""


class MixedDataset(Repeated):
    dataset: DatasetId
    """An uploaded dataset's id."""

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        if unknown == "file":
            return "Upload the file and give its id as `dataset`, or let `prefloop submit` upload it."
        return suggest(unknown, ["dataset", "hub", "feedback", "repeat"])


class MixedHubDataset(Repeated, HubDataset):
    pass


class MixedFeedback(Repeated, FeedbackSource):
    pass


def _mixed_tag(value: Any) -> str:
    if _is_feedback(value):
        return "<feedback>"
    if isinstance(value, MixedHubDataset) or (isinstance(value, dict) and "hub" in value):
        return "<hub>"
    return "<dataset>" if isinstance(value, dict | MixedDataset) else "<id>"


MixedSource = Annotated[
    Annotated[DatasetId, Tag("<id>")]
    | Annotated[MixedDataset, Tag("<dataset>")]
    | Annotated[MixedHubDataset, Tag("<hub>")]
    | Annotated[MixedFeedback, Tag("<feedback>")],
    Discriminator(_mixed_tag),
]


class Mix(Strict):
    mix: list[MixedSource] = Field(min_length=1, max_length=32)
    """The sources, whose rows are shuffled together. They may be of any kinds that the job reads."""


def _training_tag(value: Any) -> str:
    return "<mix>" if isinstance(value, Mix) or (isinstance(value, dict) and "mix" in value) else "<one>"


def _list_as_mix(value: Any) -> Any:
    return {"mix": value} if isinstance(value, list) else value


TrainingSources = Annotated[
    Annotated[DatasetSource, Tag("<one>")] | Annotated[Mix, Tag("<mix>")],
    Discriminator(_training_tag),
    BeforeValidator(_list_as_mix, json_schema_input_type=DatasetSource | Mix | list[MixedSource]),
]


class TrainingSource(NamedTuple):
    dataset: str | HubDataset
    repeat: int = 1


class SourceCounts(Described):
    """What becomes of one source of a mix."""

    unit: Literal["rows", "prompts"]
    """What is counted: rows as the job trains on them, or distinct prompts where replies are to be generated."""
    read: int
    kept: int
    """`trained` and `held_out` together."""
    trained: int
    """Each counts once here, whatever `repeat` is."""
    held_out: int
    repeat: int
    share: float | None
    """Its part of an epoch, with repeats. Null in a dry run that could not read every source."""
    approximate: bool = False
    """Whether a dry run has scaled these up from a sample."""

    def sentence(self) -> str:
        times = f" {self.repeat} times an epoch" if self.repeat > 1 else ""
        share = "" if self.share is None else f" That is {self.share:.1%} of the mix."
        return (
            f"Of {self.read:,} {self.unit}, {'about ' * self.approximate}{self.kept:,} are kept: "
            f"{self.held_out:,} held out, and {self.trained:,} trained on{times}.{share}"
        )


_Entry = str | MixedDataset | HubDataset | FeedbackSource


def _dataset_of(entry: _Entry) -> str | HubDataset:
    if isinstance(entry, FeedbackSource):
        return entry.snapshot or f"feedback:{entry.feedback}"  # before submission, a name that no dataset has
    return entry.dataset if isinstance(entry, MixedDataset) else entry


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
        named = self.eval if isinstance(self.eval, dict) else {"eval": self.eval}
        return {name: _dataset_of(entry) for name, entry in named.items()}

    def feedback_sources(self) -> dict[str, FeedbackSource]:
        """By the field that names each."""
        return {field: entry for field, entry in self._entries() if isinstance(entry, FeedbackSource)}

    def snapshots(self) -> dict[str, str]:
        """The dataset that each feedback collection is read as."""
        return {each.feedback: each.snapshot for each in self.feedback_sources().values() if each.snapshot}

    def with_snapshots(self, snapshots: Mapping[str, str]) -> Self:
        """A copy that has just these."""
        data = self.model_copy(deep=True)
        for source in data.feedback_sources().values():
            source.snapshot = snapshots.get(source.feedback)
        return data

    def _entries(self) -> Iterator[tuple[str, _Entry]]:
        if isinstance(self.eval, dict):
            yield from ((f"data.eval.{name}", entry) for name, entry in self.eval.items())
        elif self.eval is not None:
            yield "data.eval", self.eval


class TrainingData(_DataSpec):
    train: TrainingSources
    """An uploaded dataset's id, a hub data set, a feedback collection, or a mix of several. A list means a mix."""
    eval_fraction: float = Field(0.05, ge=0, le=0.9)
    """The share of prompts to hold out when `eval` is left out. 0 turns evaluation off."""
    eval_split: Literal["stable", "exact"] = "stable"
    """`stable` places each prompt by its own hash, so added rows move none, and holds out about `eval_fraction`.
    `exact` holds out just that share of the prompts at hand."""

    @property
    def sources(self) -> dict[str, TrainingSource]:
        """The training datasets, by the field that names each."""
        return {
            field: TrainingSource(_dataset_of(entry), entry.repeat if isinstance(entry, Repeated) else 1)
            for field, entry in self._training_entries().items()
        }

    @property
    def is_mix(self) -> bool:
        return isinstance(self.train, Mix)

    @property
    def evaluates(self) -> bool:
        return self.eval is not None or self.eval_fraction > 0

    def _training_entries(self) -> dict[str, _Entry]:
        if not isinstance(self.train, Mix):
            return {"data.train": self.train}
        return {f"data.train.mix.{place}": entry for place, entry in enumerate(self.train.mix)}

    def _entries(self) -> Iterator[tuple[str, _Entry]]:
        yield from self._training_entries().items()
        yield from super()._entries()


class EvaluationData(_DataSpec):
    eval: DatasetSources
    """The data to evaluate on: one dataset, or a map from names to several."""
