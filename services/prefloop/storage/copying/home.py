"""Copying a whole home, and accounting for everything in it and in the bucket."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath

from pydantic import BaseModel

from prefloop.errors import Conflict, PrefloopError
from prefloop.files import parse_record
from prefloop.storage.bucket.connection import Missing
from prefloop.storage.bucket.folders import DAMAGED_SUFFIX, INDEX_SUFFIX
from prefloop.storage.bucket.objects import Objects
from prefloop.storage.copying.inventory import Inventory, Item, identify
from prefloop.storage.copying.transfers import Advance, Outcome, copy_file, copy_folder, copy_log

LEDGER_KEY = "copied.json"

_LEDGER_SECONDS = 10
_SMALL_AT_ONCE = 8  # PPO saves a table at every step


class _Ledger(BaseModel):
    """What earlier runs copied, with single files' hashes. It tells what services have since changed or deleted."""

    format_version: int = 1
    keys: dict[str, str] = {}


class CopyReport(BaseModel):
    """All that is counted as copied, present or replaced has been read back, and equals the home's."""

    destination: str
    copied: Counter[str] = Counter()
    present: Counter[str] = Counter()
    replaced: list[str] = []
    """It was damaged in the bucket, or has changed in the home."""
    verified_bytes: int = 0
    skipped: dict[str, int]
    unknown: list[str]
    newer_in_bucket: list[str] = []
    deleted_from_bucket: list[str] = []
    only_in_bucket: list[str] = []
    refused: dict[str, str] = {}


class HomeCopy:
    def __init__(self, inventory: Inventory, objects: Objects, advance: Advance, *, restores: bool = False) -> None:
        """`restores` brings back what was copied before, and has since been deleted from the bucket."""
        self._items, self._objects, self._advance, self._restores = inventory.items, objects, advance, restores
        self._report = CopyReport(destination=objects.url, skipped=inventory.skipped, unknown=inventory.unknown)
        self._listed = {each["path"] for each in objects.under("")}
        self._folders = {str(parent) for key in self._listed for parent in PurePosixPath(key).parents}
        self._ledger, self._saved_at = _Ledger(), time.monotonic()
        with suppress(Missing, ValueError, AttributeError):  # without it, all that differs is kept or refused
            self._ledger = parse_record(objects.get(LEDGER_KEY), LEDGER_KEY, _Ledger)

    def run(self) -> CopyReport:
        """Stored folders go first, so that no alias names a version that is still to come."""
        threads = ThreadPoolExecutor(_SMALL_AT_ONCE)
        folders = [item for item in self._items if item.form == "folder"]
        others = [item for item in self._items if item.form != "folder"]
        try:
            for item in folders:
                self._note(item, self._copy(item))
            for item, result in zip(others, threads.map(self._copy, others), strict=True):
                self._note(item, result)
        except KeyboardInterrupt:
            with suppress(PrefloopError):
                self._save_ledger()
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        self._save_ledger()
        stored = {_item_key(key) for key in self._listed}
        self._report.only_in_bucket = sorted(filter(None, stored - {item.key for item in self._items}))
        return self._report

    def _copy(self, item: Item) -> tuple[Outcome, str] | Conflict | None:
        """None for what stays deleted."""
        earlier = self._ledger.keys.get(item.key)
        if earlier is not None and not self._restores and self._is_deleted(item):
            return None
        if item.form == "aliases" and any(key.startswith(f"{_owner(item)}/") for key in list(self._report.refused)):
            return Conflict("It may name a version that was refused.")
        try:
            if item.form == "folder":
                return copy_folder(self._objects, item, self._advance), ""
            if item.form == "log":
                return copy_log(self._objects, item, is_ours=earlier is not None), ""
            return copy_file(self._objects, item, earlier)
        except Conflict as error:
            return error
        except Missing:
            return Conflict("It was deleted from the bucket meanwhile. Stop the services, and copy again.")
        except OSError as error:
            return Conflict(f"It cannot be read in the home ({error.strerror}).")

    def _is_deleted(self, item: Item) -> bool:
        """Services delete a stored folder, a model or a job whole. Where part is left, the rest was lost."""
        if item.key + INDEX_SUFFIX in self._listed:
            return False
        return item.key + DAMAGED_SUFFIX in self._listed or _owner(item) not in self._folders

    def _note(self, item: Item, result: tuple[Outcome, str] | Conflict | None) -> None:
        report = self._report
        if item.form != "folder" or not isinstance(result, tuple):
            self._advance(item.size)
        if result is None:
            report.deleted_from_bucket.append(item.key)
        elif isinstance(result, Conflict):
            report.refused[item.key] = result.message
        elif result[0] == "newer":
            report.newer_in_bucket.append(item.key)
        else:
            if result[0] == "replaced":
                report.replaced.append(item.key)
            else:
                (report.copied if result[0] == "copied" else report.present)[item.kind] += 1
            report.verified_bytes += item.size
            self._ledger.keys[item.key] = result[1]
            if item.form == "aliases" or time.monotonic() - self._saved_at > _LEDGER_SECONDS:
                self._save_ledger()

    def _save_ledger(self) -> None:
        self._objects.put(LEDGER_KEY, self._ledger.model_dump_json().encode())
        self._saved_at = time.monotonic()


def _owner(item: Item) -> str:
    """The folder with which it would be deleted."""
    return item.key if item.form == "folder" else "/".join(item.key.split("/")[:2])


def _item_key(object_key: str) -> str | None:
    """Of the thing that this object makes visible: a stored folder by its index, and a log by any block."""
    for key, forms in (
        (object_key.removesuffix(INDEX_SUFFIX) if object_key.endswith(INDEX_SUFFIX) else "", ["folder"]),
        (object_key.rpartition("/")[0], ["log"]),
        (object_key, ["output", "cache_file", "aliases"]),
    ):
        if (known := identify(key)) and known[1] in forms:
            return key
    return None
