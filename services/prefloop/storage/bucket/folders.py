"""A stored folder in a bucket.

<folder>.index.json             each file's upload, size and hash. Written last, and only once: it is the commit
<folder>/upload-<id>/<name>     the files. Each writer has an id of its own, so none can overwrite another's
"""

import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from prefloop.files import STAGING_PREFIX, parse_record
from prefloop.storage.base import DamagedFile, Pulse, StoredFile, StoredFolder, Wanted, everything, no_pulse
from prefloop.storage.bucket.cache import Cache, Lock
from prefloop.storage.bucket.connection import Missing
from prefloop.storage.bucket.objects import Objects
from prefloop.storage.content import Content, Readable

INDEX_SUFFIX = ".index.json"
DAMAGED_SUFFIX = ".damaged.json"
"""The index of a folder that was set aside."""
UPLOAD_PREFIX = "upload-"

_Name = Annotated[str, StringConstraints(pattern=r"^(\.?[^./][^/]*/)*\.?[^./][^/]*$")]  # none climbs out of the cache


class Index(BaseModel):
    format_version: int = 1
    files: dict[_Name, StoredFile]


def read_index(objects: Objects, folder_key: str) -> Index:
    key = folder_key + INDEX_SUFFIX
    try:
        return parse_record(objects.get(key), key, Index)
    except (ValueError, AttributeError, TypeError) as error:
        raise DamagedFile(f"{key} in {objects.url} is damaged. Restore it from a backup.") from error


def new_upload() -> str:
    return f"{UPLOAD_PREFIX}{uuid.uuid4().hex}"


def file_key(folder_key: str, name: str, stored: StoredFile) -> str:
    return f"{folder_key}/{stored.upload}/{name}"


@dataclass(frozen=True)
class RemoteFile:
    objects: Objects
    key: str
    stored: StoredFile

    @property
    def size(self) -> int:
        return self.stored.size

    def content(self, start: int = 0, end: int | None = None) -> Content:
        stop = self.size if end is None else end
        if (start, stop) == (0, self.size):
            return Content(self.size, self._checked)
        return Content(stop - start, lambda: self.objects.stream(self.key, start, stop))

    def _checked(self) -> Iterator[bytes]:
        """The last part is held back until the hash is known, so that no reader takes a damaged file for whole."""
        digest, held = hashlib.sha256(), b""
        for chunk in self.objects.stream(self.key, 0, self.size):
            digest.update(chunk)
            if held:
                yield held
            held = chunk
        if digest.hexdigest() != self.stored.sha256:
            raise DamagedFile(f"{self.key} in {self.objects.url} differs from its hash. Restore it from a backup.")
        yield held


@dataclass(frozen=True)
class RemoteFolder(StoredFolder):
    path: Path
    key: str
    index: Index
    objects: Objects
    cache: Cache

    def fetch(self, wanted: Wanted = everything, pulse: Pulse = no_pulse) -> Lock:
        hold, files = self.cache.hold(self.path), self.index.files
        for path in self.path.glob("*.*"):  # after a restore, a version's number may have meant other files
            if path.name not in files and not path.name.startswith(STAGING_PREFIX) and path.is_file():
                path.unlink(missing_ok=True)
        lacking = [name for name in files if wanted(name) and not self.cache.has(self.path / name, files[name], pulse)]
        if lacking:
            self.cache.trim(sum(files[name].size for name in lacking))
        for name in lacking:
            file = self.file(name)
            try:
                self.cache.put(self.path / name, file.stored, file.content().chunks(), pulse)
            except Missing:
                if self.is_deleted():
                    raise
                raise DamagedFile(f"{file.key} in {self.objects.url} is missing. Restore it from a backup.") from None
        return hold

    def open(self) -> dict[str, Readable]:
        return {name: self.file(name) for name in sorted(self.index.files)}

    def file(self, name: str) -> RemoteFile:
        if (stored := self.index.files.get(name)) is None:
            raise Missing(f"{self.key}/{name}")
        return RemoteFile(self.objects, file_key(self.key, name, stored), stored)

    def has(self, name: str) -> bool:
        return name in self.index.files

    def is_deleted(self) -> bool:
        return not self.objects.exists(self.key + INDEX_SUFFIX)
