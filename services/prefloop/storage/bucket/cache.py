"""This machine's copies of what is in the bucket. Processes share it, and tell each other what they use by locks.

It is kept and given up in entries: a dataset, a version, or all of a job.
"""

import fcntl
import glob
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
from prefloop.storage.content import OpenFile
from prefloop.storage.folder import remove_staging, stats_under

_ENTRIES = ("datasets/[!.]*", "jobs/[!.]*", "models/[!.]*/[!.]*")
_LOCKS = ".locks"  # not in the entries, so that one can be held before it is written, and while it is replaced
_IDLE_SECONDS = 7 * 24 * 3600  # so that what was deleted from the bucket does not stay here for good
_REMEMBERED_FILES = 10_000


class Lock:
    """On a file, which is made if need be. It lasts until it is released, or nothing refers to it."""

    def __init__(self, path: Path, how: int) -> None:
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
            self.release = weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, how)
            with suppress(FileNotFoundError):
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
        entry = "/".join(parts[: 3 if parts[0] == "models" else 2])
        lock = Lock(self._lock_file(entry), fcntl.LOCK_SH)
        self._lock_file(entry).touch()
        (self.root / entry).mkdir(parents=True, exist_ok=True)
        return lock

    def _lock_file(self, entry: str) -> Path:
        """Its time is the entry's last use."""
        return self.root / _LOCKS / entry.replace("/", "+")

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
        lock = _await_lock(staging, pulse)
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
        # pathlib's glob raises for a folder that another process removes meanwhile.
        names = {name for pattern in _ENTRIES for name in glob.glob(pattern, root_dir=self.root)}  # noqa: PTH207
        names |= {path.name.replace("+", "/") for path in self.root.glob(f"{_LOCKS}/*")}
        entries = sorted(map(self._measure, names))
        excess = sum(size for _, size, _ in entries) + incoming_bytes - self._limit_bytes
        for used_at, size, entry in entries:
            if (excess > 0 or time.time() - used_at > _IDLE_SECONDS) and self._evict(entry):
                excess -= size

    def _measure(self, entry: str) -> tuple[float, int, str]:
        used_at = time.time()
        for path in (self.root / entry, self._lock_file(entry)):
            with suppress(FileNotFoundError):
                used_at = path.stat().st_mtime
        return used_at, sum(each.st_size for each in stats_under(self.root / entry)), entry

    def _evict(self, entry: str) -> bool:
        try:
            lock = Lock(self._lock_file(entry), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        trash = self.root / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            (self.root / entry).rename(trash)
        self._lock_file(entry).unlink()
        lock.release()
        shutil.rmtree(trash, ignore_errors=True)
        return True


def _await_lock(path: Path, pulse: Pulse) -> Lock:
    """Another's download may take long, and a trainer that is silent meanwhile would be taken for stalled."""
    while True:
        with suppress(BlockingIOError):
            return Lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
        pulse()
        time.sleep(0.05)


def _identity(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return hash(path), found.st_ino, found.st_size, found.st_mtime_ns
