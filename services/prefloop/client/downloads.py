"""Unpacking a model version as it arrives."""

import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any

from prefloop.client.transport import BadAnswer
from prefloop.files import staged_folder


def unpack(chunks: Iterator[bytes], folder: Path) -> None:
    """The folder appears whole or not at all."""
    stream: Any = SimpleNamespace(read=lambda size: next(filter(None, chunks), b""))  # tarfile buffers it
    with staged_folder(folder) as staging:
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=2**20) as archive:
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
