"""Unpacking a model version as it arrives."""

import io
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from prefloop.client.transport import BadAnswer
from prefloop.files import staged_folder


def unpack(chunks: Iterator[bytes], folder: Path) -> None:
    """The folder appears whole or not at all."""
    with staged_folder(folder) as staging:
        try:
            with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|", bufsize=2**20) as archive:
                for member in archive:
                    _extract(archive, member, staging)
        except tarfile.TarError as error:
            raise BadAnswer(f"The download is not a whole archive ({error}). Try again.") from error


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    name = PurePosixPath(member.name)
    source = archive.extractfile(member) if member.isfile() else None
    if source is None or name.is_absolute() or ".." in name.parts or "\\" in member.name:
        raise BadAnswer(f"The download holds {member.name!a}, which is not a plain file inside its folder.")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("wb") as target:
        shutil.copyfileobj(source, target, 2**20)


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
