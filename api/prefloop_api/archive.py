"""A folder as a tar stream, whose length is known before its first byte."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

_CHUNK_BYTES = 2**20
_END = bytes(2 * tarfile.BLOCKSIZE)


class Archive:
    """Not compressed: weights barely shrink, and a known length lets a client see that a download is whole."""

    TYPE = "application/x-tar"

    def __init__(self, folder: Path) -> None:
        files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        self._members = [(path, _describe(path, folder)) for path in files]
        self.size = len(_END) + sum(len(info.tobuf()) + info.size + _padding(info) for _, info in self._members)

    def __iter__(self) -> Iterator[bytes]:
        for path, info in self._members:
            yield info.tobuf()
            with path.open("rb") as file:
                yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
            yield bytes(_padding(info))
        yield _END


def _describe(path: Path, folder: Path) -> tarfile.TarInfo:
    info, status = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.stat()
    info.size, info.mtime = status.st_size, int(status.st_mtime)
    return info


def _padding(info: tarfile.TarInfo) -> int:
    return -info.size % tarfile.BLOCKSIZE
