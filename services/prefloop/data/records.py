"""What readers hand to shapes: numbered records, each a mapping of columns or the reason that it is not one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prefloop.spec.report import Origin
from prefloop.terminal import clipped


class BadRow(Exception):
    """A row that cannot be read. `reason` is a stable name, and `detail` a sentence for the user."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class LeftOut(BadRow):
    """A sound row that holds nothing to learn from, such as a tie. It never refuses a file."""


Record = dict[str, Any]
Numbered = tuple[int, Record | BadRow]


@dataclass
class Source:
    origin: Origin
    records: Iterator[Numbered]
    cells_are_text: bool = False
    """True for a table, in which a list of messages can only have been written out as text."""
    notes: list[str] = field(default_factory=list)


class WrittenFloat(float):
    """A JSON number that remembers its spelling, since a reply of 1.50 is not the reply 1.5."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def name_classes(records: Iterable[Record], classes: dict[str, list[str]]) -> Iterator[Record]:
    """Give each class its name: class 0 may well be "good", and -1 means unlabelled, not bad."""
    for record in records:
        for column, names in classes.items():
            value: Any = record.get(column)
            if isinstance(number := value.tolist() if hasattr(value, "tolist") else value, int):  # NumPy, torch
                record[column] = names[number] if 0 <= number < len(names) else None
        yield record


def with_class_names(rows: Iterable[Any]) -> Iterable[Any]:
    """A `datasets` data set gives a `ClassLabel` as its number. Any other rows are returned as they are."""
    features = getattr(rows, "features", None)
    columns = features.items() if isinstance(features, Mapping) else ()
    classes = {column: feature.names for column, feature in columns if hasattr(feature, "int2str")}
    return name_classes(rows, classes) if classes else rows


def quote(value: Any) -> str:
    """A user's value, short and free of control characters, for a message."""
    shown = "null" if value is None else repr(value[:200] if isinstance(value, str) else value)
    return clipped(shown, 60)


def quote_all(values: Iterable[Any]) -> str:
    values = list(values)
    return ", ".join(map(quote, values[:20])) + (f" and {len(values) - 20} more" if len(values) > 20 else "")
