"""This machine's copies of what is in the bucket. Processes share it, and tell each other what they use by locks.

It is kept and given up in entries: a dataset, a version, or all of a job.
"""

import fcntl
import hashlib
import os
import shutil
import time
import uuid
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prefloop.files import STAGING_PREFIX
from prefloop.storage.base import LEFTOVER_SECONDS, Pulse, StoredFile
from prefloop.storage.folder import remove_staging
from prefloop.storage.tensors import OpenFile

_ENTRIES = ("datasets/[!.]*", "jobs/[!.]*", "models/[!.]*/[!.]*")
_IDLE_SECONDS = 7 * 24 * 3600  # so that what was deleted from the bucket does not stay here for good
_REMEMBERED_FILES = 10_000


class Lock:
    """On a file or folder, which is made if need be. It lasts until it is released, or nothing refers to it."""

    def __init__(self, path: Path, how: int, *, is_folder: bool = True) -> None:
        while True:
            (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT, 0o644)
                self.release = weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, how)
                if os.path.samestat(os.fstat(descriptor), path.stat()):  # or its last holder has moved it away
                    return
                self.release()


class Cache:
    def __init__(self, root: Path, limit_bytes: int) -> None:
        self.root, self._limit_bytes = root, limit_bytes
        self._hashes: dict[tuple[int, ...], str] = {}

    def hold(self, path: Path) -> Lock:
        """Keeps the entry that `path` lies in."""
        parts = path.relative_to(self.root).parts
        entry = self.root.joinpath(*parts[: 3 if parts[0] == "models" else 2])
        lock = Lock(entry, fcntl.LOCK_SH)
        entry.touch()
        return lock

    def has(self, path: Path, stored: StoredFile, pulse: Pulse) -> bool:
        """A process hashes each file once, before it first uses it."""
        try:
            if path.stat().st_size != stored.size:
                return False
            if (identity := _identity(path)) not in self._hashes:
                digest = hashlib.sha256()
                for chunk in OpenFile(path).content().chunks():
                    digest.update(chunk)
                    pulse()
                self.remember(path, digest.hexdigest())
            return self._hashes.get(identity) == stored.sha256
        except FileNotFoundError:
            return False

    def remember(self, path: Path, sha256: str) -> None:
        if len(self._hashes) > _REMEMBERED_FILES:
            self._hashes = {}
        self._hashes[_identity(path)] = sha256

    def put(self, path: Path, stored: StoredFile, chunks: Iterable[bytes], pulse: Pulse) -> None:
        """Of processes that want the same file, one downloads it."""
        staging = path.with_name(f"{STAGING_PREFIX}{path.stem}{path.suffix.replace('.', '-')}")
        lock = Lock(staging, fcntl.LOCK_EX, is_folder=False)
        is_renamed = False
        try:
            if not self.has(path, stored, pulse):
                with staging.open("wb") as file:
                    for chunk in chunks:
                        file.write(chunk)
                        pulse()
                is_renamed = bool(staging.replace(path))
                self.remember(path, stored.sha256)
        finally:
            if not is_renamed:
                staging.unlink(missing_ok=True)
            lock.release()

    def trim(self, incoming_bytes: int = 0) -> None:
        """Give up the entries that were used longest ago, and are not in use, until all fits the limit."""
        remove_staging(self.root, LEFTOVER_SECONDS)
        entries = sorted(filter(None, (_measure(path) for pattern in _ENTRIES for path in self.root.glob(pattern))))
        excess = sum(size for _, size, _ in entries) + incoming_bytes - self._limit_bytes
        for used_at, size, entry in entries:
            if (excess > 0 or time.time() - used_at > _IDLE_SECONDS) and _evict(entry):
                excess -= size


def _identity(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return hash(path), found.st_ino, found.st_size, found.st_mtime_ns


def _measure(entry: Path) -> tuple[float, int, Path] | None:
    with suppress(FileNotFoundError):  # it is being changed, and so in use
        if entry.is_dir():
            return entry.stat().st_mtime, sum(path.lstat().st_size for path in entry.rglob("*")), entry
    return None


def _evict(entry: Path) -> bool:
    try:
        lock = Lock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    trash = entry.rename(entry.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}"))
    lock.release()
    shutil.rmtree(trash, ignore_errors=True)
    return True
