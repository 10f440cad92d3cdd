"""From a hub data set, or a folder laid out like one, to a stored dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from prefloop.data.intake import ingest_source
from prefloop.data.limits import DEFAULT_LIMITS
from prefloop.data.records import Numbered, Source, quote, quote_all, with_class_names
from prefloop.errors import DataError, Forbidden, NotFound, PrefloopError, Unavailable
from prefloop.settings import Settings
from prefloop.spec.data import HubDataset
from prefloop.spec.report import Origin
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.sources import find_folder


def ingest_hub(source: HubDataset, destination: Path, settings: Settings) -> StoredDataset:
    """Read one split. The `datasets` library reads data files only, and refuses a data set that is a script."""
    for option in ("format", "encoding", "delimiter", "sheet", "header"):
        if getattr(source, option) != HubDataset.model_fields[option].default:
            raise DataError(f"`{option}` is for uploaded files. Remove it, or upload the file.", param=option)
    folder = find_folder(source.hub, settings)
    origin = Origin(format="hub", position="record")
    with _explained(source):
        if folder and ((folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()):
            rows, cells_are_text = _saved_split(folder, source), False
        else:
            builder = _builder(source, folder, settings)
            rows, cells_are_text = _split(builder, source, local=folder is not None), builder.name == "csv"
            origin.revision = None if folder else builder.hash
    return ingest_source(Source(origin, _records(rows, source), cells_are_text), destination, source, DEFAULT_LIMITS)


def _saved_split(folder: Path, source: HubDataset) -> Any:
    """A folder that `save_to_disk` wrote."""
    import datasets

    saved = datasets.load_from_disk(str(folder))
    if not isinstance(saved, datasets.DatasetDict):
        return saved
    _check_split(source, list(saved))
    return saved[source.split]


def _builder(source: HubDataset, folder: Path | None, settings: Settings) -> Any:
    import datasets

    # Without the prefix, an id that is also a path under the working directory would be read from there.
    path = str(folder) if folder else f"hf://datasets/{source.hub}"
    cache = (settings.model_cache or settings.home / "cache").expanduser() / "datasets"
    arguments = {"name": source.config, "revision": source.revision, "cache_dir": str(cache)}
    builder = datasets.load_dataset_builder(path, **arguments)
    files = builder.config.data_files or {}
    inside = f"{folder}/" if folder else "hf://"
    if any(not str(file).startswith(inside) or "/../" in str(file) for split in files.values() for file in split):
        raise Forbidden(f"{source.hub} lists data files outside itself. Put them inside it, or upload them.")
    if files:
        _check_split(source, [str(split) for split in files])
    if builder.name != "csv":
        return builder
    # pandas would read "007" as 7 and "NA" as missing.
    first: dict[str, Any] = next(iter(builder.as_streaming_dataset(str(next(iter(files))))), {})
    features = datasets.Features(dict.fromkeys(first, datasets.Value("string")))
    return datasets.load_dataset_builder(path, features=features, na_filter=False, **arguments)


def _check_split(source: HubDataset, splits: list[str]) -> None:
    """A split may be written as a sum or a slice: `train[:10%]+test`."""
    for name in source.split.split("+"):
        if name.split("[")[0].strip() not in splits:
            raise NotFound(
                f"{source.hub} has no split {quote(name)}. Set `split` to one of: {quote_all(splits)}.", param="split"
            )


def _split(builder: Any, source: HubDataset, *, local: bool) -> Any:
    if (local or source.max_rows) and "[" not in source.split:
        return builder.as_streaming_dataset(source.split)
    builder.download_and_prepare()
    return builder.as_dataset(source.split)


def _records(rows: Any, source: HubDataset) -> Iterator[Numbered]:
    with _explained(source):
        for number, record in enumerate(islice(with_class_names(rows), source.max_rows), 1):
            DEFAULT_LIMITS.check_nesting(record, "record", number)
            yield number, record


@contextmanager
def _explained(source: HubDataset) -> Iterator[None]:
    """The library passes on the errors of whichever parser and HTTP client it used, so none is too odd to expect."""
    try:
        yield
    except (PrefloopError, MemoryError):
        raise
    except Exception as error:
        raise _explain(source, error) from error


def _explain(source: HubDataset, error: Exception) -> PrefloopError:
    text = " ".join(str(error.__cause__ if "while generating" in str(error) else error).split())[:400]
    if "scripts are no longer supported" in text:
        return DataError(f"{source.hub} is a script, and a data set's code is never run. Upload its rows as a file.")
    if "BuilderConfig" in text or "Config name is missing" in text:
        return NotFound(f"Set `config` to one of the configurations of {source.hub}. {text}", param="config")
    if "gated" in text:
        return DataError(f"{source.hub} is gated. Accept its terms on the hub, and set HF_TOKEN for the worker.")
    if text.startswith("Revision"):
        return NotFound(f"{source.hub} has no revision {source.revision}. Check the name.", param="revision")
    if _is_outage(error):
        return Unavailable(f"The hub cannot be reached for {source.hub}. Check the network, or upload it as a file.")
    if isinstance(error, FileNotFoundError):
        return NotFound(
            f"The data set {source.hub} does not exist, or has no data files. Check the name; for a private one, "
            "set HF_TOKEN.",
            code="dataset_not_found",
            param="hub",
        )
    return DataError(f"{source.hub} cannot be read: {text}. Upload its rows as a file instead.")


def _is_outage(error: BaseException | None) -> bool:
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", 0)
        lost = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
        if lost or status >= 429 or isinstance(error, ConnectionError | TimeoutError):
            return True
        error = error.__cause__
    return False
