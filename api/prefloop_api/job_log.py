"""The logs of a job's attempts as one text, which can be read from any byte."""

from collections.abc import Iterator
from pathlib import Path

_CHUNK_BYTES = 2**16


class JobLog:
    """As the files stood when it was made, although they may still grow."""

    def __init__(self, files: dict[int, Path]) -> None:
        self._parts = [
            (f"--- attempt {attempt} ---\n".encode(), path, path.stat().st_size) for attempt, path in files.items()
        ]
        self.size = sum(len(heading) + size for heading, _, size in self._parts)

    def read_from(self, offset: int) -> Iterator[bytes]:
        for heading, path, size in self._parts:
            yield heading[offset:]
            position = max(0, offset - len(heading))
            offset = max(0, position - size)
            with path.open("rb") as file:
                file.seek(min(position, size))
                while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
                    yield chunk
