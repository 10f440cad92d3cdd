"""Passes a dataset's rows through a renderer and the rule for long rows, and counts what happens to each."""

import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from prefloop.data.shapes.transcripts import as_written
from prefloop.errors import DataError, InvalidInput
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.rendering.styles import PromptAndReplies, prompt_text
from prefloop.rendering.tokens import Tokens
from prefloop.spec.data import LongRows
from prefloop.spec.jobs import JobSpec, TrainedTurns
from prefloop.spec.preview import LengthReport, Percentiles
from prefloop.spec.report import Finding
from prefloop.spec.rows import Row, prompt_key, replies_of
from prefloop.storage.datasets import StoredDataset

BATCH_ROWS = 256
BATCH_CHARACTERS = 250_000


@dataclass(slots=True)
class ScreenedRow:
    index: int
    row: Row
    group: int
    texts: tuple[Tokens, ...] = ()


class Screen:
    """With a `prompt_limit` it reads only generation prompts, each once."""

    def __init__(
        self,
        dataset: StoredDataset,
        renderer: Renderer,
        *,
        long_rows: LongRows,
        prompt_limit: int | None = None,
        system: str | None = None,
        turns: TrainedTurns | None = None,
        batch_rows: int = BATCH_ROWS,
    ) -> None:
        if dataset.kind == "prompts" and prompt_limit is None:
            raise DataError("This dataset holds only prompts, and the job needs replies. Use pairs or labelled rows.")
        self._dataset, self._renderer, self._long_rows = dataset, renderer, long_rows
        self._prompt_limit, self._system, self._batch_rows = prompt_limit, system, batch_rows
        self._limit = renderer.max_length if prompt_limit is None else prompt_limit
        self._lengths = array.array("q")
        self._counts: Counter[str] = Counter()
        self._long = Finding()
        self.rows_read = 0

    @classmethod
    def ahead_of(cls, spec: JobSpec, dataset: StoredDataset, renderer: Renderer, batch_rows: int) -> "Screen":
        """As the job will read `dataset`, except that `long_rows: error` drops, so that every long row is listed."""
        generation = spec.prompt_sampling()
        return cls(
            dataset,
            renderer,
            long_rows="truncate" if spec.data.long_rows == "truncate" else "drop",
            prompt_limit=generation_prompt_limit(generation, renderer) if generation else None,
            system=generation.system_prompt if generation else None,
            turns=spec.trained_turns(),
            batch_rows=batch_rows,
        )

    def batches(self, rows: Iterable[tuple[int, Row]]) -> Iterator[list[ScreenedRow]]:
        """The rows that are kept, from (index, row) pairs. A batch may be empty."""
        batch: list[ScreenedRow] = []
        characters = 0
        seen: set[int] = set()
        for index, row in rows:
            self.rows_read += 1
            length = len(prompt_text(row.prompt))
            group = prompt_key(row.prompt) if length else -1 - index
            if self._prompt_limit is None:
                characters += sum(length + len(reply) for reply in replies_of(row))
            elif group in seen:
                continue
            else:
                seen.add(group)
                characters += length
            batch.append(ScreenedRow(index, row, group))
            if len(batch) >= self._batch_rows or characters >= BATCH_CHARACTERS:
                yield self._screen(batch)
                batch, characters = [], 0
        yield self._screen(batch)

    def report(self) -> LengthReport:
        lengths = np.array(self._lengths or [0])
        p50, p90, p99, longest = np.percentile(lengths, [50, 90, 99, 100], method="inverted_cdf").astype(int).tolist()
        return LengthReport(
            unit="rows" if self._prompt_limit is None else "prompts",
            limit=self._limit,
            rows=len(self._lengths),
            kept=self._counts["kept"],
            dropped=len(self._lengths) - self._counts["kept"],
            identical=self._counts["identical"],
            cut=self._counts["cut"],
            prompts_cut=self._counts["prompts_cut"],
            replies_cut=self._counts["replies_cut"],
            escaped=self._counts["escaped"],
            lengths=Percentiles(p50=p50, p90=p90, p99=p99, max=longest),
            long_lines=self._long.lines,
            position=self._dataset.report.origin.position,
        )

    @property
    def limit_field(self) -> str:
        return "data.max_length" if self._prompt_limit is None else "generation.max_prompt_length"

    def _screen(self, batch: list[ScreenedRow]) -> list[ScreenedRow]:
        try:
            encoded = self._encode(batch)
        except InvalidInput as error:
            if error.code == "invalid_model":
                raise
            encoded = [self._encode_alone(entry) for entry in batch]
        for entry, texts in zip(batch, encoded, strict=True):
            entry.texts = tuple(texts)
        return [entry for entry in batch if self._keeps(entry)]

    def _encode(self, batch: list[ScreenedRow]) -> list[list[Tokens]]:
        if self._prompt_limit is None:
            return self._renderer.encode_many([self._texts(entry.row) for entry in batch])
        prompts = [entry.row.prompt for entry in batch]
        return [[text] for text in self._renderer.encode_prompts(prompts, limit=self._limit, system=self._system)]

    def _texts(self, row: Row) -> PromptAndReplies:
        texts = row.prompt, replies_of(row)
        return as_written(*texts, row.meta) if self._renderer.keeps_transcripts else texts

    def _encode_alone(self, entry: ScreenedRow) -> list[Tokens]:
        try:
            return self._encode([entry])[0]
        except InvalidInput as error:
            raise DataError(f"{self._place(entry)}: {error.message}") from error

    def _keeps(self, entry: ScreenedRow) -> bool:
        length = max(len(text.ids) + text.cut for text in entry.texts)
        self._lengths.append(length)
        if length > self._limit:
            self._long.add(self._dataset.line(entry.index))
            if self._long_rows == "error":
                raise DataError(
                    f"{self._place(entry)} has {length:,} tokens, and the limit is {self._limit:,}. "
                    f"Raise `{self.limit_field}`, or set `data.long_rows` to truncate or drop.",
                    param=self.limit_field,
                )
            if self._long_rows == "drop":
                return False
            if len(entry.texts) == 2 and entry.texts[0].ids == entry.texts[1].ids:
                self._counts["identical"] += 1
                return False
            self._counts["cut"] += 1
            self._counts["prompts_cut"] += any(text.prompt_cut for text in entry.texts)
            self._counts["replies_cut"] += any(text.reply_cut for text in entry.texts)
        self._counts["kept"] += 1
        self._counts["escaped"] += any(text.escaped for text in entry.texts)
        return True

    def _place(self, entry: ScreenedRow) -> str:
        return f"The data at {self._dataset.report.origin.position} {self._dataset.line(entry.index)}"


def shared_prompts(a: ArrayLike, b: ArrayLike) -> int:
    """How many distinct prompts lie in both. Empty prompts say nothing, and do not count."""
    return int((np.intersect1d(np.asarray(a, np.int64), np.asarray(b, np.int64)) >= 0).sum())
