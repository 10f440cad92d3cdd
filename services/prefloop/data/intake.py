"""From a user's file to a stored dataset."""

from pathlib import Path

from prefloop.artifacts.datasets import StoredDataset
from prefloop.data.limits import DEFAULT_LIMITS, Limits
from prefloop.data.pipeline import ingest_source
from prefloop.data.readers.opening import open_source
from prefloop.spec.intake import IntakeOptions


def ingest_file(
    path: Path,
    destination: Path,
    options: IntakeOptions,
    *,
    filename: str | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> StoredDataset:
    """Read `path` into the new folder `destination`. `filename` is the name that the user gave it, if not its own.

    Raises DataError or TooLarge, and then leaves nothing behind.
    """
    with open_source(path, filename or path.name, options, limits) as source:
        row_limits = limits.for_file(path.stat().st_size) if path.is_file() else limits
        return ingest_source(source, destination, options, row_limits)
