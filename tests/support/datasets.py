"""Datasets for tests, stored through the real intake."""

import io
import json
import tempfile
import uuid
from pathlib import Path

from prefloop.data.intake import ingest_file
from prefloop.data.limits import DEFAULT_LIMITS, Limits
from prefloop.settings import Settings
from prefloop.spec.intake import IntakeOptions
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.layout import Layout
from prefloop.storage.opening import open_storage


def store_rows(settings: Settings, rows: list[dict]) -> str:
    """Store canonical rows as an upload would, and return the new dataset's id."""
    dataset_id = f"ds_{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.jsonl")
        path.write_text(json_lines(rows))
        dataset = ingest_file(path, Layout(settings.artifact_dir).dataset(dataset_id), IntakeOptions())
    open_storage(settings).commit(dataset.folder)
    return dataset_id


def json_lines(rows: list) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(rows: list[dict]) -> bytes:
    import pyarrow.parquet

    saved = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), saved)
    return saved.getvalue()


def ingest(
    folder: Path, content: list | str | bytes, name: str = "rows.jsonl", limits: Limits = DEFAULT_LIMITS, **options
) -> StoredDataset:
    """Save records, text or bytes as a file, and read it into a new dataset under `folder / "datasets"`."""
    content = json_lines(content) if isinstance(content, list) else content
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ingest_file(path, folder / "datasets" / uuid.uuid4().hex, IntakeOptions(**options), limits=limits)


def stored_rows(dataset: StoredDataset, *, meta: bool = False) -> list[dict]:
    rows = [json.loads(line) for line in dataset.rows_file.read_bytes().splitlines()]
    return [{name: value for name, value in row.items() if meta or name != "meta"} for row in rows]


def skipped_lines(dataset: StoredDataset) -> dict[str, list[int]]:
    return {skipped.reason: skipped.lines for skipped in dataset.report.skipped_by_reason}


def chat(*texts: str, system: str | None = None) -> list[dict]:
    """Alternating user and assistant messages."""
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def pair(prompt: str | list[dict] = "Q", chosen: str = "A", rejected: str = "B") -> dict:
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def labelled(prompt: str | list[dict] = "Q", completion: str = "A", label: object = True) -> dict:
    return {"prompt": prompt, "completion": completion, "label": label}
