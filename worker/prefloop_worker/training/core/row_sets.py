"""A split's rows apart from their tokens, so that a model with another tokenizer can read the very same ones."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from prefloop.files import parse_record
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.spec.train import GenerationSpec
from prefloop.storage.datasets import open_dataset
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.mixed_rows import MixedRows
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts, NoRowsLeft, TokenizedRows, tokenize_dataset

_HELD_OUT_FILE = "held-out.json"

RowId = tuple[str, int]
"""The field of a row's source in a mix, or else nothing, and the row's position in its dataset."""


class _Source(BaseModel):
    folder: Path
    """Within the artifact folder."""
    rows: list[int] = []


class RowSet(BaseModel):
    name: str
    sources: dict[str, _Source] = {}

    @classmethod
    def of(cls, context: Context, split: Split) -> "RowSet":
        made = cls(name=split.name)
        for index in split.indices.tolist():
            field, part, own = _locate(split, index)
            if field not in made.sources:
                made.sources[field] = _Source(folder=part.dataset.folder.relative_to(context.settings.artifact_dir))
            made.sources[field].rows.append(int(part.row_index[own]))
        return made

    def tokenized(self, context: Context, renderer: Renderer, sampling: GenerationSpec | None, facts: Facts) -> Split:
        """Long rows are cut, as a server would cut them. With `sampling` the rows are distinct prompts.

        A mix goes without a source of which no row can be read, as long as another has some.
        """
        parts: dict[str, TokenizedRows] = {}
        with context.devices.main_first():
            for place, (field, source) in enumerate(self.sources.items(), 1):
                try:
                    parts[field] = tokenize_dataset(
                        open_dataset(context.storage, context.settings.artifact_dir / source.folder),
                        renderer,
                        context.cache,
                        long_rows="truncate",
                        prompt_limit=generation_prompt_limit(sampling, renderer) if sampling else None,
                        system=sampling.system_prompt if sampling else None,
                        facts=facts,
                        only=source.rows,
                        pulse=context.report.alive,
                    )
                except NoRowsLeft:
                    if not parts and place == len(self.sources):
                        raise
        rows = parts[""] if "" in parts else MixedRows(parts)
        return Split(self.name, rows, np.arange(len(rows)))


class _HeldOut(BaseModel):
    format_version: int = 1
    sets: list[RowSet]


def save_held_out(context: Context, splits: list[Split]) -> None:
    record = _HeldOut(sets=[RowSet.of(context, split) for split in splits]).model_dump_json(indent=2)
    context.storage.write(context.cache / _HELD_OUT_FILE, record.encode(), attempt=context.task.attempt)


def read_held_out(context: Context) -> list[RowSet]:
    return parse_record(context.storage.read(context.cache / _HELD_OUT_FILE), _HELD_OUT_FILE, _HeldOut).sets


def in_common(one: Split, other: Split) -> tuple[Split, Split]:
    """Without the rows that either lacks. Both come from one `RowSet`, and so keep one order."""
    ids = [_row_ids(one), _row_ids(other)]
    shared = set(ids[0]) & set(ids[1])
    kept = [[each in shared for each in own] for own in ids]
    return Split(one.name, one.rows, one.indices[kept[0]]), Split(other.name, other.rows, other.indices[kept[1]])


def _row_ids(split: Split) -> list[RowId]:
    places = (_locate(split, index) for index in split.indices.tolist())
    return [(field, int(part.row_index[own])) for field, part, own in places]


def _locate(split: Split, index: int) -> tuple[str, TokenizedRows, int]:
    return split.rows.locate(index) if isinstance(split.rows, MixedRows) else ("", split.rows, index)
