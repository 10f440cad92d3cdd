"""Bytes of a known length, from memory, a disk or a bucket, that are read a chunk at a time."""

import itertools
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Content:
    """Bytes that are made or read only when they are wanted."""

    size: int
    chunks: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(len(data), lambda: [data])

    @classmethod
    def joined(cls, parts: list["Content"]) -> Self:
        return cls(sum(part.size for part in parts), lambda: itertools.chain.from_iterable(p.chunks() for p in parts))

    def read(self) -> bytes:
        return b"".join(self.chunks())


class Readable(Protocol):
    @property
    def size(self) -> int: ...

    def content(self, start: int = 0, end: int | None = None) -> Content: ...


class OpenFile:
    """Open until nothing refers to it, so that it can be read to its end though it is deleted meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def content(self, start: int = 0, end: int | None = None) -> Content:
        stop = self.size if end is None else end
        starts = range(start, stop, _CHUNK_BYTES)
        return Content(
            stop - start, lambda: (os.pread(self._descriptor, min(_CHUNK_BYTES, stop - at), at) for at in starts)
        )
