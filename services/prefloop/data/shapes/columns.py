"""Which column plays which part."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prefloop.data.column_names import PART_NAMES, normalize
from prefloop.data.records import Record, quote, quote_all
from prefloop.data.shapes.values import is_blank
from prefloop.errors import DataError

Fit = Callable[[Any], bool]


def reach(record: Record, column: str) -> Any:
    """A column's value. Where no column has that very name, dots lead into objects and lists."""
    if column in record:
        return record[column]
    value: Any = record
    for step in column.split("."):
        if isinstance(value, list) and step.isdecimal() and len(step) < 9 and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value


class Columns:
    """The columns of the first records, and the parts given to them so far: by the user, then by detection."""

    def __init__(self, sample: list[Record], given: dict[str, str]) -> None:
        self.sample = sample
        counts = Counter(name for record in sample for name in record)
        self.names = list(counts)
        # A stray record of another shape must not decide the shape of the file.
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(normalize(name), []).append(name)
        self._common = {
            key for key, names in self._spellings.items() if 2 * sum(map(counts.__getitem__, names)) >= len(sample)
        }
        self.given = {part: self._named(column) for part, column in given.items() if column}
        self.refused = {part for part, column in given.items() if not column}
        self.parts = dict(self.given)

    def values(self, column: str) -> list[Any]:
        return [value for record in self.sample if not is_blank(value := reach(record, column))]

    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self.parts.values() and name != "meta"]

    def share(self, column: str, fits: Fit) -> float:
        values = self.values(column)
        return sum(map(fits, values)) / max(1, len(values))

    def find(self, part: str, candidates: Iterable[str] | None = None, *, fits: Fit | None = None) -> str | None:
        """The column for a part: the likeliest free name, among those whose values mostly fit."""
        if part in self.parts or part in self.refused:
            return self.parts.get(part)
        for candidate in PART_NAMES[part] if candidates is None else candidates:
            free = [name for name in self._spellings.get(candidate, ()) if name not in self.parts.values()]
            if candidate in self._common and free and (fits is None or self.share(free[0], fits) > 0.5):
                if part in free:
                    free = [part, *(name for name in free if name != part and name.strip() == part)]
                if len(free) > 1 and any(free[0] in record and free[1] in record for record in self.sample):
                    raise DataError(
                        f"Two columns are named {quote(free[0])}. Rename one, or choose with `columns`.",
                        param="columns",
                    )
                return free[0]
        return None

    def take(self, **found: str | None) -> bool:
        """Give these parts to these columns, if every one was found."""
        columns = {part: column for part, column in found.items() if column is not None}
        if len(columns) == len(found):
            self.parts |= columns
        return len(columns) == len(found)

    def _named(self, column: str) -> str:
        if column in self.names or ("." in column and self.values(column)):
            return column
        if normalize(column) and (spellings := self._spellings.get(normalize(column))):
            return spellings[0]
        raise DataError(
            f"No column is named {quote(column)}. The columns are {quote_all(self.names)}.", param="columns"
        )


class Picker:
    """Splits each record into its parts and its other columns. Records need not all have the same keys."""

    def __init__(self, parts: dict[str, str], late_parts: Mapping[str, tuple[str, ...]]) -> None:
        """`late_parts` are optional ones that the first records lacked, with their usual names."""
        self.parts = dict(parts)
        self.extra_columns: dict[str, None] = {}
        self._fixed = parts
        self._late_parts = late_parts
        self._plans: dict[tuple[str, ...], tuple[dict[str, str], list[str]]] = {}

    def pick(self, record: Record) -> tuple[Record, Record]:
        keys = tuple(record)
        columns, others = self._plans.get(keys) or self._plan(keys)
        meta = {name: record[name] for name in others} if others else {}
        if isinstance(meta.get("meta"), dict):  # a canonical row, read again
            meta = meta.pop("meta") | meta
        return {part: record[name] if name in record else reach(record, name) for part, name in columns.items()}, meta

    def _plan(self, keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
        spellings = {normalize(key): key for key in reversed(keys) if key not in self._fixed.values()}
        spellings.pop("", None)
        columns = {
            part: column if column in keys else spellings.pop(normalize(column), column)
            for part, column in self._fixed.items()
        }
        for part, candidates in self._late_parts.items():
            if found := next((spellings[candidate] for candidate in candidates if candidate in spellings), None):
                columns[part] = found
                self.parts.setdefault(part, found)
        others = [key for key in keys if key not in columns.values()]
        if len(self._plans) < 1000:
            self._plans[keys] = columns, others
            self.extra_columns |= dict.fromkeys(key for key in others if key != "meta")
        return columns, others
