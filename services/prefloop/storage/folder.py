"""Storage in a folder that all services share. A rename is the commit, and nothing needs sending or fetching."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from prefloop.errors import Unavailable
from prefloop.files import STAGING_PREFIX, staged_folder, write_file
from prefloop.storage.base import (
    LEFTOVER_SECONDS,
    Pulse,
    Storage,
    StoredFile,
    StoredFolder,
    Wanted,
    everything,
    no_pulse,
)
from prefloop.storage.content import OpenFile, Readable
from prefloop.storage.layout import Layout

_SET_ASIDE_PREFIX = "bad-"


@dataclass(frozen=True)
class LocalFolder(StoredFolder):
    path: Path

    def fetch(self, wanted: Wanted = everything, pulse: Pulse = no_pulse) -> None:
        pass

    def open(self) -> dict[str, Readable]:
        """All are opened at once, so the folder may be deleted while they are read."""
        files: dict[str, Readable] = {name: OpenFile(path) for name, path in files_in(self.path).items()}
        self.path.stat()  # `rglob` passes over a folder that goes away under it
        return files

    def file(self, name: str) -> Readable:
        return OpenFile(self.path / name)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def is_deleted(self) -> bool:
        return not self.path.exists()


class FolderStorage(Storage):
    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)

    def check(self, *, writes: bool) -> None:
        pass

    def commit(self, folder: Path, uploaded: Mapping[str, StoredFile] | None = None, pulse: Pulse = no_pulse) -> None:
        pass

    def upload(self, folder: Path, files: Mapping[str, Path], pulse: Pulse = no_pulse) -> dict[str, StoredFile]:
        return {}

    def copy(self, source: Path, part: str, destination: Path, replaced: Mapping[str, bytes]) -> None:
        if destination.is_dir():
            return
        try:
            with staged_folder(destination) as staging:
                shutil.copytree(source / part, staging, copy_function=_link_or_copy, dirs_exist_ok=True)
                for name, content in replaced.items():
                    write_file(staging / name, content)  # replaces the link, so the source keeps its own file
        except OSError:
            if not destination.is_dir():  # otherwise another was first
                raise

    def find(self, folder: Path) -> StoredFolder:
        folder.stat()
        return LocalFolder(folder)

    def exists(self, folder: Path) -> bool:
        return os.path.isdir(folder)  # noqa: PTH112 - pathlib raises for a folder that cannot be reached

    def committed(self, parent: Path) -> list[str]:
        return [name for name in self.subfolders(parent) if not name.startswith(_SET_ASIDE_PREFIX)]

    def subfolders(self, parent: Path) -> list[str]:
        return [path.name for path in parent.glob("[!.]*") if not path.is_file()]

    def has_any(self, folder: Path) -> bool:
        try:
            folder.stat()
        except FileNotFoundError:
            return False
        return True

    def remove(self, *folders: Path) -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def withdrawing(self, folder: Path, *, has_files: bool) -> Iterator[Callable[[], None]]:
        trash = folder.with_name(f".deleted-{uuid.uuid4().hex}")
        try:
            yield lambda: self._move_away(folder, trash, has_files)
        except BaseException:
            if self.exists(trash):
                trash.rename(folder)
            raise
        self.remove(trash)

    def _move_away(self, folder: Path, trash: Path, has_files: bool) -> None:
        """A missing folder counts as gone only where the one for all of its kind is there, so the disk is mounted."""
        kind = folder.relative_to(self.layout.root).parts[0]
        try:
            folder.rename(trash)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and (not has_files or (self.layout.root / kind).is_dir()):
                return
            raise Unavailable(
                f"Nothing was deleted, since the files cannot be reached ({error.strerror}). Try again once the "
                f"artifact folder under PREFLOOP_HOME is mounted and has its `{kind}` folder.",
                code="storage_error",
            ) from error

    def set_aside(self, folder: Path) -> None:
        folder.rename(folder.with_name(f"{_SET_ASIDE_PREFIX}{folder.name}"))

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def write(self, path: Path, content: bytes, *, attempt: int = 0) -> None:
        write_file(path, content)

    def sizes(self, parent: Path) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in parent.glob("[!.]*") if path.is_file()}

    def send_file(self, path: Path) -> None:
        pass

    def send_log(self, path: Path, sent_bytes: int) -> int:
        return sent_bytes

    def open_log(self, path: Path) -> Readable:
        return OpenFile(path)

    def working_in(self, folder: Path) -> AbstractContextManager[object]:
        return nullcontext()

    def uncache(self, folder: Path) -> None:
        pass

    def remove_leftovers(self, parent: Path, older_than_seconds: float = LEFTOVER_SECONDS) -> None:
        remove_staging(parent, older_than_seconds)


def files_in(folder: Path) -> dict[str, Path]:
    paths = sorted(path for path in folder.rglob("*") if not path.is_dir() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def stats_under(folder: Path) -> Iterator[os.stat_result]:
    """Of its files. Unlike `rglob`, `os.walk` passes over what others remove meanwhile."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield Path(parent, name).lstat()


def remove_staging(parent: Path, older_than_seconds: float) -> None:
    found = (Path(folder, name) for folder, folders, files in os.walk(parent) for name in (*folders, *files))
    for path in [path for path in found if path.name.startswith(STAGING_PREFIX)]:
        with suppress(OSError):  # its writer, or another who tidies, has just taken it away
            newest = max(each.st_mtime for each in (path.stat(), *stats_under(path)))
            if not older_than_seconds or time.time() - newest > older_than_seconds:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, destination)
