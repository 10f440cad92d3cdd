"""Passes a dataset's rows through a renderer and the rule for long rows, and counts what happens to each."""

import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from prefloop.data.shapes.transcripts import as_written
from prefloop.errors import DataError, InvalidInput
from prefloop.rendering.demonstrations import demonstration
from prefloop.rendering.renderer import Renderer, generation_prompt_limit
from prefloop.rendering.styles import Exchange, prompt_text
from prefloop.rendering.tokens import Tokens
from prefloop.spec.data import LongRows
from prefloop.spec.jobs import JobSpec, TrainedTurns
from prefloop.spec.preview import LengthReport, Percentiles
from prefloop.spec.report import Finding
from prefloop.spec.rows import LabelRow, PairRow, Row, prompt_key, replies_of, reply_text
from prefloop.storage.datasets import StoredDataset

BATCH_ROWS = 256
BATCH_CHARACTERS = 250_000
_UNMEASURED = ("no_reply", "undesirable", "repeated", "unwritable")


@dataclass(slots=True)
class ScreenedRow:
    index: int
    row: Row
    group: int
    item: Exchange
    """What is rendered of the row."""
    texts: tuple[Tokens, ...] = ()


class Screen:
    """With a `prompt_limit` it reads only generation prompts, each once. Otherwise a policy learns `turns`."""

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
        self._turns = turns if prompt_limit is None else None
        self._demonstrates = self._turns in ("assistant", "last")
        if dataset.kind == "prompts" and prompt_limit is None and not self._demonstrates:
            raise DataError("This dataset holds only prompts, and the job needs replies. Use pairs or labelled rows.")
        self._dataset, self._renderer, self._long_rows = dataset, renderer, long_rows
        self._prompt_limit, self._system, self._batch_rows = prompt_limit, system, batch_rows
        self._limit = renderer.max_length if prompt_limit is None else prompt_limit
        self._lengths = array.array("q")
        self._counts: Counter[str] = Counter()
        self._unwritten: Counter[str] = Counter()
        self._seen: set[int] = set()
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
        for index, row in rows:
            self.rows_read += 1
            if (item := self._read(row)) is None:
                continue
            length = len(prompt_text(item.prompt))
            group = prompt_key(item.prompt) if length else -1 - index
            if self._repeats(row, group, item) or not self._is_writable(item):
                continue
            characters += sum(length + len(reply_text(reply)) for reply in item.replies or [""])
            batch.append(ScreenedRow(index, row, group, item))
            if len(batch) >= self._batch_rows or characters >= BATCH_CHARACTERS:
                yield self._screen(batch)
                batch, characters = [], 0
        yield self._screen(batch)

    def _read(self, row: Row) -> Exchange | None:
        if self._prompt_limit is not None:
            return Exchange(row.prompt, (), row.variables)
        if self._demonstrates:
            if (item := demonstration(row, last_only=self._turns == "last")) is None:
                self._counts["undesirable" if isinstance(row, LabelRow) else "no_reply"] += 1
            return item
        texts = row.prompt, replies_of(row)
        return Exchange(*(as_written(*texts, row.meta) if self._renderer.keeps_transcripts else texts), row.variables)

    def _repeats(self, row: Row, group: int, item: Exchange) -> bool:
        """A prompt is sampled from once an epoch, and a reply that won several pairs is learnt once."""
        if self._prompt_limit is None and not (self._demonstrates and isinstance(row, PairRow)):
            return False
        identity = hash((group if item.prompt or not item.replies else 0, repr(item[1:])))
        is_repeat = identity in self._seen
        self._seen.add(identity)
        self._counts["repeated"] += is_repeat and self._demonstrates
        return is_repeat

    def report(self) -> LengthReport:
        lengths = np.array(self._lengths or [0])
        p50, p90, p99, longest = np.percentile(lengths, [50, 90, 99, 100], method="inverted_cdf").astype(int).tolist()
        rows = len(self._lengths) + sum(self._counts[reason] for reason in _UNMEASURED)
        return LengthReport(
            unit="rows" if self._prompt_limit is None else "prompts",
            limit=self._limit,
            rows=rows,
            kept=self._counts["kept"],
            dropped=rows - self._counts["kept"],
            no_reply=self._counts["no_reply"],
            undesirable=self._counts["undesirable"],
            repeated=self._counts["repeated"],
            unwritable=self._counts["unwritable"],
            unwritten=dict(self._unwritten),
            counted_tokens=self._counts["counted_tokens"] if self._demonstrates else None,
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
        renderer, items = self._renderer, [entry.item for entry in batch]
        if self._prompt_limit is not None:
            return [[text] for text in renderer.encode_prompts(items, limit=self._limit, system=self._system)]
        by_turn = partial(renderer.encode_turns, keep_start=self._demonstrates)
        wholes = iter(renderer.encode_many([item for item in items if not self._has_turns(item)]))
        return [by_turn(item) if self._has_turns(item) else next(wholes) for item in items]

    def _has_turns(self, item: Exchange) -> bool:
        several = any(isinstance(reply, list) and len(reply) > 1 for reply in item.replies)
        return self._demonstrates or (several and self._turns is not None)

    def _encode_alone(self, entry: ScreenedRow) -> list[Tokens]:
        try:
            return self._encode([entry])[0]
        except InvalidInput as error:
            raise DataError(f"{self._place(entry)}: {error.message}") from error

    def _keeps(self, entry: ScreenedRow) -> bool:
        length = max(len(text.ids) + text.cut for text in entry.texts)
        is_same = len(entry.texts) == 2 and len({tuple(part.ids for part in text.parts) for text in entry.texts}) == 1
        if is_same and length <= self._limit and self._renderer.unwritten("", entry.item.replies, {}):
            self._counts["unwritable"] += 1
            return False
        if self._demonstrates and not entry.texts[0].counted_length:
            self._counts["no_reply"] += 1
            return False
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
            if is_same:
                self._counts["identical"] += 1
                return False
            self._counts["cut"] += 1
            self._counts["prompts_cut"] += any(text.prompt_cut for text in entry.texts)
            self._counts["replies_cut"] += any(text.reply_cut for text in entry.texts)
        self._counts["kept"] += 1
        self._counts["escaped"] += any(text.escaped for text in entry.texts)
        self._counts["counted_tokens"] += entry.texts[0].counted_length if self._demonstrates else 0
        return True

    def _is_writable(self, item: Exchange) -> bool:
        """Not where the template leaves out the calls that the row teaches. Some refuse parallel ones anywhere."""
        if not (unwritten := self._renderer.unwritten(*item, by_turn=self._has_turns(item))):
            return True
        self._unwritten.update(unwritten)
        loses_calls = "tool calls" in self._renderer.unwritten("", item.replies, {})
        loses_calls |= "parallel tool calls" in unwritten and "tool calls" not in unwritten
        self._counts["unwritable"] += loses_calls
        return not loses_calls

    def _place(self, entry: ScreenedRow) -> str:
        return f"The data at {self._dataset.report.origin.position} {self._dataset.line(entry.index)}"


def shared_prompts(a: ArrayLike, b: ArrayLike) -> int:
    """How many distinct prompts lie in both. Empty prompts say nothing, and do not count."""
    return int((np.intersect1d(np.asarray(a, np.int64), np.asarray(b, np.int64)) >= 0).sum())
