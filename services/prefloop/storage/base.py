"""What every service asks of the place where files are kept: a folder, or a bucket.

Things are named by their paths in the `Layout`. With a bucket that is a cache, and a path within it is a key.

A stored folder (a dataset, a checkpoint, a version) is committed whole and never changes. A single file is replaced.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import BaseModel

from prefloop.errors import PrefloopError, Unavailable
from prefloop.storage.content import Readable
from prefloop.storage.layout import Layout

LEFTOVER_SECONDS = 24 * 3600
"""What is still uncommitted after this long has been abandoned."""

Pulse = Callable[[], None]
"""Called often during a long transfer."""
Wanted = Callable[[str], bool]
"""Picks a folder's files by name."""


def everything(name: str) -> bool:
    return True


def no_pulse() -> None:
    pass


class StorageUnavailable(Unavailable):
    code = "storage_unavailable"


class StorageError(PrefloopError):
    """The operator must mend something."""

    code = "storage_error"


class DamagedFile(StorageError):
    code = "damaged_file"


class StoredFile(BaseModel):
    upload: str
    size: int
    sha256: str


class StoredFolder(ABC):
    path: Path

    @abstractmethod
    def fetch(self, wanted: Wanted = everything, pulse: Pulse = no_pulse) -> object:
        """Bring files to `path`. They stay there for as long as something refers to what is returned."""

    @abstractmethod
    def open(self) -> dict[str, Readable]:
        """All files, to read where they lie, without room on this disk."""

    @abstractmethod
    def file(self, name: str) -> Readable: ...

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def is_deleted(self) -> bool: ...


class Storage(ABC):
    """Safe to share between threads. What is not there raises FileNotFoundError, and an outage StorageUnavailable."""

    layout: Layout
    stale_seconds = 0.0
    """How long a reward server may go by what it last read of a model's versions and aliases."""

    @abstractmethod
    def check(self, *, writes: bool) -> None:
        """At a service's start."""

    @abstractmethod
    def commit(self, folder: Path, uploaded: Mapping[str, StoredFile] | None = None, pulse: Pulse = no_pulse) -> None:
        """Store a folder that is whole on this disk, but for what was `uploaded`. Of two commits the first stands."""

    @abstractmethod
    def upload(self, folder: Path, files: Mapping[str, Path], pulse: Pulse = no_pulse) -> dict[str, StoredFile]:
        """This machine's share of a folder that another will commit. Nothing is returned where they share a disk."""

    @abstractmethod
    def copy(self, source: Path, part: str, destination: Path, replaced: Mapping[str, bytes]) -> None:
        """Commit the subfolder `part` of a stored folder as `destination`, unless that exists."""

    @abstractmethod
    def find(self, folder: Path) -> StoredFolder: ...

    @abstractmethod
    def exists(self, folder: Path) -> bool: ...

    @abstractmethod
    def committed(self, parent: Path) -> list[str]:
        """The names of the stored folders directly in `parent`."""

    @abstractmethod
    def subfolders(self, parent: Path) -> list[str]:
        """The names of all folders directly in `parent`."""

    @abstractmethod
    def has_any(self, folder: Path) -> bool:
        """False on a bare mount point, or in another installation's storage."""

    @abstractmethod
    def remove(self, *folders: Path) -> None:
        """As far as that can be done now. It never raises."""

    @abstractmethod
    def withdrawing(self, folder: Path, *, has_files: bool) -> AbstractContextManager[Callable[[], None]]:
        """Gives a function that hides `folder`. It is removed if the block then ends well, and otherwise put back."""

    @abstractmethod
    def set_aside(self, folder: Path) -> None:
        """Hide a damaged folder for good, and keep its files."""

    @abstractmethod
    def read(self, path: Path) -> bytes: ...

    @abstractmethod
    def write(self, path: Path, content: bytes, *, attempt: int = 0) -> None:
        """Replace a file in one step. A bucket keeps what a later `attempt` wrote."""

    @abstractmethod
    def sizes(self, parent: Path) -> dict[str, int]:
        """Of the files directly in `parent`, by name."""

    @abstractmethod
    def send_file(self, path: Path) -> None:
        """Store a single file that was written on this disk."""

    @abstractmethod
    def send_log(self, path: Path, sent_bytes: int) -> int:
        """The same for a file that only grows. Returns how much of it is stored now."""

    @abstractmethod
    def open_log(self, path: Path) -> Readable: ...

    @abstractmethod
    def working_in(self, folder: Path) -> AbstractContextManager[object]:
        """Nothing under `folder` leaves the cache meanwhile. It need not have been written yet."""

    @abstractmethod
    def uncache(self, folder: Path) -> None:
        """Give up this machine's copy, if it is only that."""

    @abstractmethod
    def remove_leftovers(self, parent: Path, older_than_seconds: float = LEFTOVER_SECONDS) -> None:
        """What writers that were killed left under `parent`, uncommitted."""

    def model_versions(self, name: str) -> list[int]:
        """The published versions of a model, oldest first."""
        return sorted(int(each) for each in self.committed(self.layout.model(name)) if each.isdecimal())
