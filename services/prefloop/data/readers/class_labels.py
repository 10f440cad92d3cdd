"""Columns of class numbers, as the `datasets` library stores them."""

from collections.abc import Iterable, Iterator
from typing import Any

from prefloop.data.records import Record


def name_classes(records: Iterable[Record], classes: dict[str, list[str]]) -> Iterator[Record]:
    """Give each class its name: class 0 may well be "good", and -1 means unlabelled, not bad."""
    for record in records:
        for column, names in classes.items():
            value: Any = record.get(column)
            if isinstance(number := value.tolist() if hasattr(value, "tolist") else value, int):  # NumPy, torch
                record[column] = names[number] if 0 <= number < len(names) else None
        yield record
