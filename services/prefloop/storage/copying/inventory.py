"""What a home's artifact folder holds, by the keys that it has in a bucket. See `layout.py`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from prefloop.storage.folder import stats_under

Form = Literal["folder", "log", "output", "cache_file", "aliases"]

_ATTEMPT = r"jobs/[^/]+/attempt-\d+"
_SKIPPED = {
    "unfinished or temporary": r".*/\.[^/]*",
    "token caches": r"jobs/[^/]+/cache/(tokens|held-out)-[^/]+",
    "wandb": r"jobs/[^/]+/(attempt-\d+/)?wandb",
    "vllm": rf"{_ATTEMPT}/vllm",
    "damaged checkpoints": rf"{_ATTEMPT}/checkpoints/bad-[^/]+",
}
_COPIED: list[tuple[str, str, Form]] = [
    (r"datasets/[^/]+", "datasets", "folder"),
    (r"models/[^/]+/\d+", "versions", "folder"),
    (r"models/[^/]+/aliases\.json", "alias files", "aliases"),
    (rf"{_ATTEMPT}/checkpoints/step-\d+", "checkpoints", "folder"),
    (rf"{_ATTEMPT}/(trainer|node-\d+)\.log", "logs", "log"),
    (rf"{_ATTEMPT}/artifacts/[^/]+", "plots and tables", "output"),
    (r"jobs/[^/]+/cache/(hub|converted)-[^/]+", "job caches", "folder"),
    (r"jobs/[^/]+/cache/(held-out\.json|reference-[^/]+\.bin)", "job caches", "cache_file"),
]
_PARENT = rf"datasets|models(/[^/]+)?|jobs(/[^/]+(/cache)?)?|{_ATTEMPT}(/artifacts|/checkpoints)?"


@dataclass(frozen=True)
class Item:
    key: str
    path: Path
    kind: str
    form: Form
    size: int


@dataclass
class Inventory:
    items: list[Item] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    unknown: list[str] = field(default_factory=list)


def take_inventory(root: Path) -> Inventory:
    """In the order of their names, so a model's aliases follow the versions that they name."""
    inventory = Inventory()
    for key in _walk(root, root):
        path = root / key
        if reason := next((reason for reason, pattern in _SKIPPED.items() if re.fullmatch(pattern, key)), None):
            inventory.skipped[reason] += 1
        elif (known := identify(key)) and (path.is_dir() if known[1] == "folder" else path.is_file()):
            size = sum(each.st_size for each in stats_under(path)) if path.is_dir() else path.stat().st_size
            inventory.items.append(Item(key, path, *known, size))
        else:
            inventory.unknown.append(key)
    return inventory


def identify(key: str) -> tuple[str, Form] | None:
    return next(((kind, form) for pattern, kind, form in _COPIED if re.fullmatch(pattern, key)), None)


def _walk(root: Path, folder: Path) -> Iterator[str]:
    """A folder that cannot be read raises, so that it is not passed over."""
    for path in sorted(folder.iterdir()):
        key = path.relative_to(root).as_posix()
        if re.fullmatch(_PARENT, key) and not path.name.startswith(".") and path.is_dir():
            yield from _walk(root, path)
        else:
            yield key
