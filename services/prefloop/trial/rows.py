"""The first prompts of a spec's data, wherever that lies."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from prefloop.client import Client
from prefloop.client.uploads import Data, LocalData
from prefloop.data.hub import ingest_hub
from prefloop.errors import DataError, PrefloopError
from prefloop.estimate.local_spec import LocalSpec, ingest_local
from prefloop.spec.data import HubDataset, TrainingData
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.rows import ROW_TYPES, LabelRow, PairRow, Row, prompt_key
from prefloop.storage.datasets import StoredDataset

_ROWS_TO_READ = 200
_REMEDY = "Or name a file with some of its rows: --data FILE."


@dataclass(frozen=True)
class Case:
    """A prompt."""

    place: str
    rows: list[Row]
    """All that have it. Rewards see the first one's columns."""

    @property
    def row(self) -> Row:
        return self.rows[0]


def read_cases(
    local: LocalSpec, data: Data | None, scratch: Path, count: int, wanted: Collection[int]
) -> dict[int, Case]:
    """By `prompt_key`: the first prompts, which are more than `count`, and those of `wanted` that lie further on."""
    first = max(2 * count, _ROWS_TO_READ)
    sources = _sources(local, data, scratch, None if wanted else first)
    rows = (each for turn in zip_longest(*sources) for each in turn if each)
    cases: dict[int, Case] = {}
    for place, row in islice(rows, first):
        cases.setdefault(prompt_key(row.prompt), Case(place, [])).rows.append(row)
    lacking = set(wanted) - cases.keys()
    while lacking and (later := next(rows, None)):
        if (key := prompt_key(later[1].prompt)) in lacking:
            lacking.remove(key)
            cases[key] = Case(later[0], [later[1]])
    return cases


def _sources(local: LocalSpec, data: Data | None, scratch: Path, limit: int | None) -> list[Iterator[tuple[str, Row]]]:
    spec = local.spec
    named = dict(islice(spec.datasets(), len(spec.data.sources) if isinstance(spec.data, TrainingData) else None))
    hubs = {field: source for field, source in named.items() if isinstance(source, HubDataset)}
    if data is not None:
        # The file stands in for the hub's data set, so it is read as that would be.
        hub = next(iter(hubs.values())) if len(hubs) == len(named) else IntakeOptions()
        options = hub.model_dump(include=set(IntakeOptions.model_fields), exclude_defaults=True)
        return [_stored("the data", ingest_local("--data", LocalData(data, options), scratch / "data"))]
    return [
        _from_hub(local, field, source, scratch, limit)
        if isinstance(source, HubDataset)
        else _rows(local, field, source, scratch, limit)
        for field, source in named.items()
    ]


@contextmanager
def _reaching(field: str) -> Iterator[None]:
    """For rows that lie on the hub or on a server."""
    try:
        yield
    except PrefloopError as error:
        raise DataError(f"{field}: {error.message} {_REMEDY}", param=field) from error


def _from_hub(
    local: LocalSpec, field: str, source: HubDataset, scratch: Path, limit: int | None
) -> Iterator[tuple[str, Row]]:
    first = source.model_copy(update={"max_rows": min(filter(None, (source.max_rows, limit)), default=None)})
    with _reaching(field):
        return _stored(field, ingest_hub(first, scratch / field, local.settings))


def _rows(local: LocalSpec, field: str, name: str, scratch: Path, limit: int | None) -> Iterator[tuple[str, Row]]:
    if source := local.spec.data.feedback_sources().get(field):
        return _posted(field, source.feedback, limit)
    stored = ingest_local(field, local.files[name], scratch / name) if name in local.files else local.uploaded(name)
    return _fetched(field, name, limit) if stored is None else _stored(field, stored)


def _stored(field: str, dataset: StoredDataset) -> Iterator[tuple[str, Row]]:
    for index in range(len(dataset)):
        yield f"{dataset.report.origin.position} {dataset.line(index)} of {field}", dataset[index]


def _posted(field: str, collection: str, limit: int | None) -> Iterator[tuple[str, Row]]:
    with _reaching(field), Client(retries=1) as client:
        rows = client.feedback_rows(collection, limit=limit)
    if not rows:
        raise DataError(f"{field}: All rows of {collection} were taken back. Post some. {_REMEDY}", param=field)
    for row in rows:
        kind = PairRow if row.label is None else LabelRow
        yield f"line {row.line} of {field}", kind.model_validate(row.model_dump())


def _fetched(field: str, dataset_id: str, limit: int | None) -> Iterator[tuple[str, Row]]:
    with _reaching(field), Client(retries=1) as client:
        report, rows = client.get_dataset(dataset_id), client.rows(dataset_id, limit=limit)
    for row in rows:
        yield f"{report.origin.position} {row['line']} of {field}", ROW_TYPES[report.kind].model_validate(row)
