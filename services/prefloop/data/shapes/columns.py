"""Which column plays which part."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any

from prefloop.data.column_names import KNOWN_NAMES, PART_NAMES, TEMPLATE_NAMES, normalize
from prefloop.data.records import Record, quote, quote_all
from prefloop.data.shapes.values import is_blank
from prefloop.errors import DataError

Fit = Callable[[Any], bool]

_MOST_NESTED, _DEEPEST = 200, 8
_TEMPLATE_NAMES = frozenset(name for names in TEMPLATE_NAMES.values() for name in names)


class Votes(list[Any]):
    """What each of several raters said."""


def reach(record: Record, column: str) -> Any:
    """A column's value. Where no column has that very name, dots lead into objects and lists."""
    return record[column] if column in record else _follow(record, column.split("."))


def _follow(value: Any, steps: list[str]) -> Any:
    for at, step in enumerate(steps):
        if isinstance(value, dict):
            value = value.get(step)
        elif not isinstance(value, list):
            return None
        elif step.isdecimal():
            value = value[int(step)] if len(step) < 9 and int(step) < len(value) else None
        else:  # a key of each item
            each = [_follow(item, steps[at:]) if isinstance(item, dict) else None for item in value]
            return each if any(one is not None for one in each) else None
    return value


def _nested_names(sample: list[Record]) -> list[str]:
    """What lies in objects, and in the first item of a list of objects, nearest first."""
    names: dict[str, None] = {}
    for record in sample:
        level = [(name, value) for name, value in record.items() if name != "meta" and isinstance(value, dict | list)]
        for _ in range(_DEEPEST):
            inner = (
                (f"{name}.{key}", one)
                for name, value in level
                for key, one in (value.items() if isinstance(value, dict) else enumerate(value[:1]))
                if isinstance(value, dict) or isinstance(one, dict) or ".0." in name
            )
            found = list(islice(inner, _MOST_NESTED))
            names |= {name: None for name, one in found if not isinstance(one, dict)}
            level = [(name, one) for name, one in found if isinstance(one, dict | list)]
        if len(names) >= _MOST_NESTED:
            break
    return list(names)[:_MOST_NESTED]


def _last_step(name: str) -> str:
    return normalize(name.rpartition(".")[2])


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
        self.raters = self._raters(given.get("winner", ""))
        self.given = {
            part: "+".join(self.raters) if part == "winner" and self.raters else self._named(column, part)
            for part, column in given.items()
            if column
        }
        self.refused = {part for part, column in given.items() if not column}
        self.parts = dict(self.given)

    @cached_property
    def nested(self) -> list[str]:
        return _nested_names(self.sample)

    def with_nested(self) -> "Columns":
        """A copy that also finds a part inside an object, by the last step of its name."""
        wider = copy(self)
        wider.parts, wider._spellings, wider._common = dict(self.parts), dict(self._spellings), set(self._common)
        inside = [name for name in self.nested if ".0" not in name and _last_step(name) not in self._spellings]
        counts = Counter(map(_last_step, inside))
        for name in inside:
            # A name that several objects have may be that of a row, or of a split, and only one would be read.
            if counts[_last_step(name)] == 1 and 2 * len(self.values(name)) >= len(self.sample):
                wider._spellings[_last_step(name)] = [name]
                wider._common.add(_last_step(name))
        return wider

    def described(self) -> str:
        """For a refusal. Of many nested names, those of texts and of verdicts are shown."""

        def is_dull(name: str) -> bool:
            has_words = self.share(name, lambda one: isinstance(one, str) and " " in one) > 0.5
            return not (has_words or _last_step(name) in KNOWN_NAMES or ".value." in name)

        nested = f" Inside them are {quote_all(sorted(self.nested, key=is_dull))}." if self.nested else ""
        return f"The columns are {quote_all(self.names)}.{nested}"

    def values(self, column: str) -> list[Any]:
        return [value for record in self.sample if not is_blank(value := reach(record, column))]

    def unused(self) -> list[str]:
        taken = {*self.parts.values(), *self.raters, "meta"}
        return [name for name in self.names if name not in taken and normalize(name) not in _TEMPLATE_NAMES]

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

    def _raters(self, column: str) -> list[str]:
        if "+" not in column or column in self.names:
            return []
        return list(dict.fromkeys(self._named(one.strip(), "winner") for one in column.split("+")))

    def _named(self, column: str, part: str) -> str:
        if column in self.names or ("." in column and self.values(column)):
            return column
        if normalize(column) and (spellings := self._spellings.get(normalize(column))):
            return spellings[0]
        if part in ("scores", "ranks"):  # a key of each reply
            for name in (f"{name}.{column}" for name in self.names):
                if any(isinstance(one, list) for one in self.values(name)):
                    return name
        raise DataError(f"No column is named {quote(column)}. {self.described()}", param="columns")


class Picker:
    """Splits each record into its parts and its other columns. Records need not all have the same keys."""

    def __init__(
        self, parts: dict[str, str], late_parts: Mapping[str, tuple[str, ...]], raters: Sequence[str] = ()
    ) -> None:
        """`late_parts` are optional ones that the first records lacked, with their usual names."""
        self._raters = raters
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
        fields = {part: record[name] if name in record else reach(record, name) for part, name in columns.items()}
        if self._raters:
            fields["winner"] = Votes(reach(record, name) for name in self._raters)
        return fields, meta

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
