"""A dataset as token ids on disk: written as a stream, and read through a memory map.

tokens.json     the format version and the report
ids.bin         every text's ids, end to end; types.bin holds an encoder's segment ids in the same way
texts.bin       for each text: where it ends in ids.bin and in turns.bin, its reply_start, prompt_cut and reply_cut
turns.bin       for a text of several turns: its counted spans, then each earlier text's spans, and how many ids that
                shares with it followed by its own; each list behind its length
<column>.bin    one value for each row; facts.bin has one for each row and fact
"""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from prefloop.errors import DataError
from prefloop.files import read_record, staged_folder
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import Screen, ScreenedRow
from prefloop.rendering.tokens import Span, Tokens, common_prefix
from prefloop.spec.data import LongRows
from prefloop.spec.jobs import TrainedTurns
from prefloop.spec.preview import LengthReport
from prefloop.spec.rows import Row
from prefloop.storage.datasets import StoredDataset

FORMAT_VERSION = 2
RECORD_FILE = "tokens.json"
_DTYPES = {
    "ids": "<i4",
    "types": "u1",
    "turns": "<i4",
    "texts": "<i8",
    "row_index": "<i8",
    "groups": "<i8",
    "lengths": "<i8",
    "labels": "?",
    "margins": "<f4",
    "facts": "<i8",
}

Facts = Mapping[str, Callable[[Row], int]]
"""Numbers that a job wants of each row, noted as it is tokenised so that it is never parsed for them. By name, which
must change with a fact's meaning, since it is all that the cache knows of it."""


class NoRowsLeft(DataError):
    def __init__(self, report: LengthReport, limit_field: str) -> None:
        message = f"No rows are left. {report.sentence()} {report.remedy_for_none(limit_field)}"
        super().__init__(message.rstrip(), param=limit_field)
        self.report = report


class _Record(BaseModel):
    format_version: int = FORMAT_VERSION
    report: LengthReport


class TokenizedRows:
    """The rows that were kept. Each is (chosen, rejected), (completion,) or (prompt,)."""

    def __init__(self, folder: Path, dataset: StoredDataset, facts: Sequence[str]) -> None:
        self.folder, self.dataset = folder, dataset
        self.key = folder.name.removeprefix("tokens-")
        """Changes with the rows, the vocabulary, the template, the limits and the rule for long rows."""
        self.report = read_record(folder / RECORD_FILE, _Record).report
        self.row_index: NDArray[np.int64] = self._read("row_index")
        """Each row's position in `dataset`."""
        self.groups: NDArray[np.int64] = self._read("groups")
        """Equal for rows of one prompt. An empty prompt is a group of its own, with a negative number."""
        self.lengths: NDArray[np.int64] = self._read("lengths")
        """Tokens in each row's longest text."""
        self.labels: NDArray[np.bool_] = self._read("labels")
        """True for a desirable completion; all false in other kinds of data."""
        self.margins: NDArray[np.float32] = self._read("margins")
        """NaN where a row has none."""
        self.extra_columns = set(dataset.report.extra_columns)
        self.facts = dict(zip(facts, self._map("facts").reshape(len(self), -1).T, strict=True)) if facts else {}
        self._ids, self._types, self._turns = map(self._map, ("ids", "types", "turns"))
        self._texts = self._map("texts").reshape(-1, 5)
        self._width = len(self._texts) // len(self)

    def __len__(self) -> int:
        return len(self.row_index)

    def __getitem__(self, index: int | np.integer[Any]) -> tuple[Tokens, ...]:
        first = range(len(self))[index] * self._width
        return tuple(self._text(position) for position in range(first, first + self._width))

    def __iter__(self) -> Iterator[tuple[Tokens, ...]]:
        return map(self.__getitem__, range(len(self)))

    def row(self, index: int | np.integer[Any]) -> Row:
        """Read from the dataset again."""
        return self.dataset[int(self.row_index[index])]

    def line(self, index: int | np.integer[Any]) -> int:
        """Where that row lies in the user's file."""
        return self.dataset.line(int(self.row_index[index]))

    def _text(self, position: int) -> Tokens:
        end, turns_end, reply_start, prompt_cut, reply_cut = self._texts[position].tolist()
        start, turns_start = self._texts[position - 1, :2].tolist() if position else (0, 0)
        type_ids = tuple(self._types[start:end].tolist()) if len(self._types) else None
        text = Tokens(tuple(self._ids[start:end].tolist()), reply_start, type_ids, prompt_cut, reply_cut)
        return _with_turns(text, self._turns[turns_start:turns_end].tolist()) if turns_end > turns_start else text

    def _read(self, name: str) -> NDArray[Any]:
        return np.fromfile(self.folder / f"{name}.bin", _DTYPES[name])

    def _map(self, name: str) -> NDArray[Any]:
        path = self.folder / f"{name}.bin"
        return np.asarray(np.memmap(path, _DTYPES[name], mode="r")) if path.stat().st_size else self._read(name)


def tokenize_dataset(
    dataset: StoredDataset,
    renderer: Renderer,
    cache: Path,
    *,
    long_rows: LongRows,
    prompt_limit: int | None = None,
    system: str | None = None,
    turns: TrainedTurns | None = None,
    facts: Facts = MappingProxyType({}),
    only: Sequence[int] = (),
    pulse: Callable[[], None] = lambda: None,
) -> TokenizedRows:
    """Tokenise `dataset`, or reuse what an earlier attempt or another rank left in `cache`.

    With `prompt_limit` the result holds generation prompts only, one for each distinct prompt, each behind `system`.
    `only` picks rows by their position.
    """
    options = [FORMAT_VERSION, dataset.digest, renderer.fingerprint, long_rows, prompt_limit, system, turns]
    options += [*facts, *only]
    folder = cache / f"tokens-{hashlib.sha256(json.dumps(options).encode()).hexdigest()[:32]}"
    if not (folder / RECORD_FILE).is_file():
        screen = Screen(dataset, renderer, long_rows=long_rows, prompt_limit=prompt_limit, system=system, turns=turns)
        try:
            with staged_folder(folder) as staging:
                rows = ((index, dataset[index]) for index in only) if only else enumerate(dataset)
                _write(staging, screen.batches(rows), facts, pulse)
                report = screen.report()
                if not report.kept:
                    raise NoRowsLeft(report, screen.limit_field)
                (staging / RECORD_FILE).write_text(_Record(report=report).model_dump_json(indent=2), encoding="utf-8")
        except OSError:
            if not (folder / RECORD_FILE).is_file():  # otherwise another rank was first, with the same content
                raise
    return TokenizedRows(folder, dataset, list(facts))


def _write(folder: Path, batches: Iterable[list[ScreenedRow]], facts: Facts, pulse: Callable[[], None]) -> None:
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in _DTYPES}
        ends = np.zeros(2, np.int64)
        for batch in batches:
            arrays = {name: np.fromiter(each, _DTYPES[name]) for name, each in _columns(batch, facts, ends).items()}
            for name, values in arrays.items():
                files[name].write(values.tobytes())
            ends += len(arrays["ids"]), len(arrays["turns"])
            pulse()


def _columns(batch: list[ScreenedRow], facts: Facts, written: NDArray[np.int64]) -> dict[str, Iterable[float]]:
    flatten = itertools.chain.from_iterable
    texts = [text for entry in batch for text in entry.texts]
    turns = list(map(_flat_turns, texts))
    sizes = np.array([(len(text.ids), len(own)) for text, own in zip(texts, turns, strict=True)]).reshape(-1, 2)
    margins = (getattr(entry.row, "margin", None) for entry in batch)
    return {
        "ids": flatten(text.ids for text in texts),
        "types": flatten(text.type_ids or () for text in texts),
        "turns": flatten(turns),
        "texts": flatten(
            (*ends, text.reply_start, text.prompt_cut, text.reply_cut)
            for ends, text in zip((written + sizes.cumsum(0)).tolist(), texts, strict=True)
        ),
        "row_index": (entry.index for entry in batch),
        "groups": (entry.group for entry in batch),
        "lengths": (max(len(part.ids) for text in entry.texts for part in text.parts) for entry in batch),
        "labels": (getattr(entry.row, "label", False) for entry in batch),
        "margins": (math.nan if margin is None else margin for margin in margins),
        "facts": (fact(entry.row) for entry in batch for fact in facts.values()),
    }


def _flat_turns(text: Tokens) -> list[int]:
    if not (text.counted or text.earlier):
        return []
    lists: list[Sequence[int]] = [[edge for span in text.spans for edge in span]]
    for part in text.earlier:
        shared = common_prefix(part.ids, text.ids)
        lists += [[edge for span in part.spans for edge in span], (shared, *part.ids[shared:])]
    return [number for each in lists for number in (len(each), *each)]


def _with_turns(text: Tokens, flat: list[int]) -> Tokens:
    numbers = iter(flat)
    own, *rest = (tuple(itertools.islice(numbers, length)) for length in numbers)

    def spans(edges: tuple[int, ...]) -> tuple[Span, ...]:
        return tuple(zip(edges[::2], edges[1::2], strict=True))

    earlier = (
        Tokens(text.ids[: ids[0]] + ids[1:], edges[0], counted=spans(edges))
        for edges, ids in zip(rest[::2], rest[1::2], strict=True)
    )
    return replace(text, counted=spans(own), earlier=tuple(earlier))
