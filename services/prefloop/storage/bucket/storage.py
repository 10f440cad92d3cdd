"""`Storage` on a bucket's objects and this machine's cache."""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from prefloop.errors import Conflict, PrefloopError
from prefloop.storage.base import (
    LEFTOVER_SECONDS,
    DamagedFile,
    Pulse,
    Storage,
    StorageError,
    StorageUnavailable,
    StoredFile,
    no_pulse,
)
from prefloop.storage.bucket.cache import Cache
from prefloop.storage.bucket.checks import START_SECONDS, check_bucket
from prefloop.storage.bucket.connection import Missing, Taken
from prefloop.storage.bucket.folders import (
    DAMAGED_SUFFIX,
    INDEX_SUFFIX,
    UPLOAD_PREFIX,
    Index,
    RemoteFolder,
    file_key,
    new_upload,
    read_index,
)
from prefloop.storage.bucket.logs import RemoteLog, send_blocks
from prefloop.storage.bucket.objects import LARGEST_COPY_BYTES, Objects
from prefloop.storage.content import Content, OpenFile, Readable
from prefloop.storage.folder import files_in, remove_staging
from prefloop.storage.layout import Layout

# Every stored folder lies two deep or more, so a model that is named like an upload is not taken for one.
_UPLOADED = re.compile(rf"([^/]+/.+)/({UPLOAD_PREFIX}[0-9a-f]{{32}})/.+")


class BucketStorage(Storage):
    stale_seconds = 1.0

    def __init__(self, objects: Objects, cache: Cache) -> None:
        self.objects, self._cache = objects, cache
        self.layout = Layout(cache.root)

    def key(self, path: Path) -> str:
        return "/".join(path.relative_to(self.layout.root).parts)

    def check(self, *, writes: bool) -> None:
        with suppress(OSError):
            self.layout.root.mkdir(parents=True, exist_ok=True)
        if not os.access(self.layout.root, os.W_OK):
            raise StorageError(
                f"The cache {self.layout.root} cannot be written. Set PREFLOOP_STORAGE_CACHE to another."
            )
        check_bucket(self.objects, writes=writes)
        self._cache.trim()

    def commit(self, folder: Path, uploaded: Mapping[str, StoredFile] | None = None, pulse: Pulse = no_pulse) -> None:
        uploaded = uploaded or {}
        with self.working_in(folder):
            if not (files := files_in(folder)):
                raise FileNotFoundError(2, "It has gone from the cache", str(folder))
            own = self.upload(folder, {name: path for name, path in files.items() if name not in uploaded}, pulse)
            for name, stored in own.items():
                self._cache.remember(files[name], stored.sha256)
            self.commit_files(folder, {**uploaded, **own})

    def upload(self, folder: Path, files: Mapping[str, Path], pulse: Pulse = no_pulse) -> dict[str, StoredFile]:
        upload = new_upload()
        return {name: self._send(folder, upload, name, OpenFile(path).content(), pulse) for name, path in files.items()}

    def _send(self, folder: Path, upload: str, name: str, content: Content, pulse: Pulse = no_pulse) -> StoredFile:
        stored = StoredFile(upload=upload, size=content.size, sha256="")
        stored.sha256 = self.objects.upload(file_key(self.key(folder), name, stored), content, pulse)
        return stored

    def commit_files(self, folder: Path, files: dict[str, StoredFile]) -> None:
        key, index = self.key(folder), Index(files=files)
        try:
            self.objects.put(key + INDEX_SUFFIX, index.model_dump_json(indent=2).encode(), "create")
        except Taken:
            try:
                first = self.find(folder).index
            except FileNotFoundError:
                raise StorageUnavailable(f"{key} in {self.objects.url} is being written by another.") from None
            # The first may be this very commit, whose answer was lost, or may share what other nodes uploaded.
            own = {name: stored for name, stored in files.items() if first.files.get(name) != stored}
            self.objects.delete([file_key(key, name, stored) for name, stored in own.items()])

    def copy(self, source: Path, part: str, destination: Path, replaced: Mapping[str, bytes]) -> None:
        if self.exists(destination):
            return
        found, upload = self.find(source), new_upload()
        if not any(name.startswith(f"{part}/") for name in found.index.files):
            raise Missing(f"{found.key}/{part}")
        files = {name: self._send(destination, upload, name, Content.of(each)) for name, each in replaced.items()}
        for whole_name in found.index.files:
            name, file = whole_name.removeprefix(f"{part}/"), found.file(whole_name)
            if name == whole_name or name in replaced:
                continue
            if file.size > LARGEST_COPY_BYTES:
                files[name] = self._send(destination, upload, name, file.content())
            else:
                files[name] = file.stored.model_copy(update={"upload": upload})
                self.objects.copy(file.key, file_key(self.key(destination), name, files[name]))
        self.commit_files(destination, files)

    def find(self, folder: Path) -> RemoteFolder:
        key = self.key(folder)
        return RemoteFolder(folder, key, read_index(self.objects, key), self.objects, self._cache)

    def exists(self, folder: Path) -> bool:
        return self.objects.exists(self.key(folder) + INDEX_SUFFIX)

    def committed(self, parent: Path) -> list[str]:
        return [name.removesuffix(INDEX_SUFFIX) for name in self.sizes(parent) if name.endswith(INDEX_SUFFIX)]

    def subfolders(self, parent: Path) -> list[str]:
        return self.objects.directly_in(self.key(parent))[1]

    def has_any(self, folder: Path) -> bool:
        return any(self.objects.directly_in(self.key(folder)))

    def remove(self, *folders: Path) -> None:
        """Indexes go first, so that what a kill leaves is found by no reader, and counts as a leftover."""
        for folder in folders:
            self.uncache(folder)
            with suppress(PrefloopError):
                keys = [each["path"] for each in self.objects.under(self.key(folder))]
                indexes = [key for key in keys if key.endswith((INDEX_SUFFIX, DAMAGED_SUFFIX))]
                self.objects.delete([self.key(folder) + INDEX_SUFFIX, self.key(folder) + DAMAGED_SUFFIX, *indexes])
                self.objects.delete(keys)

    @contextmanager
    def withdrawing(self, folder: Path, *, has_files: bool) -> Iterator[Callable[[], None]]:
        key, indexes = self.key(folder) + INDEX_SUFFIX, []

        def hide() -> None:
            with suppress(FileNotFoundError):
                indexes.append(self.objects.get(key))
                self.objects.delete([key])

        try:
            yield hide
        except BaseException:
            for index in indexes:
                self.objects.put(key, index, patience_seconds=START_SECONDS)
            raise
        self.remove(folder)

    def set_aside(self, folder: Path) -> None:
        key = self.key(folder)
        self.objects.copy(key + INDEX_SUFFIX, key + DAMAGED_SUFFIX)
        self.objects.delete([key + INDEX_SUFFIX])

    def read(self, path: Path) -> bytes:
        return self.objects.get(self.key(path))

    def write(self, path: Path, content: bytes, *, attempt: int = 0) -> None:
        self.objects.replace(self.key(path), content, attempt)

    def sizes(self, parent: Path) -> dict[str, int]:
        return self.objects.directly_in(self.key(parent))[0]

    def send_file(self, path: Path) -> None:
        self.objects.put(self.key(path), path.read_bytes())

    def send_log(self, path: Path, sent_bytes: int) -> int:
        return send_blocks(self.objects, self.key(path), path, sent_bytes)

    def open_log(self, path: Path) -> Readable:
        return RemoteLog(self.objects, self.key(path))

    @contextmanager
    def working_in(self, folder: Path) -> Iterator[None]:
        hold = self._cache.hold(folder)
        try:
            yield
        finally:
            hold.release()
            with suppress(OSError):
                self._cache.trim()

    def uncache(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def remove_leftovers(self, parent: Path, older_than_seconds: float = LEFTOVER_SECONDS) -> None:
        remove_staging(parent, older_than_seconds)
        listed = {each["path"]: each["last_modified"].timestamp() for each in self.objects.under(self.key(parent))}
        folders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for match in filter(None, map(_UPLOADED.fullmatch, listed)):
            folders[match[1]][match[2]].append(match[0])
        for key, uploads in folders.items():
            newest = max(listed[each] for keys in uploads.values() for each in keys)
            is_plain = key + DAMAGED_SUFFIX in listed or (key + INDEX_SUFFIX in listed and len(uploads) == 1)
            if is_plain or (older_than_seconds and time.time() - newest < older_than_seconds):
                continue
            with suppress(DamagedFile, Conflict):  # which files count is not known, so all stay
                with suppress(FileNotFoundError):
                    for stored in self.find(self.layout.root / key).index.files.values():
                        uploads.pop(stored.upload, None)
                self.objects.delete([each for keys in uploads.values() for each in keys])
