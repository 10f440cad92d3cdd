"""A log in a bucket, which cannot append: `<log>/000000`, `<log>/000001` and so on. Only the last is rewritten."""

from collections.abc import Iterator
from pathlib import Path

from prefloop.storage.bucket.connection import Missing
from prefloop.storage.bucket.objects import Objects
from prefloop.storage.content import Content, OpenFile

BLOCK_BYTES = 256 << 10


def send_blocks(objects: Objects, key: str, path: Path, sent_bytes: int) -> int:
    file = OpenFile(path)
    if file.size > sent_bytes:
        for start in range(sent_bytes - sent_bytes % BLOCK_BYTES, file.size, BLOCK_BYTES):
            block = file.content(start, min(start + BLOCK_BYTES, file.size))
            objects.put(block_key(key, start), block.read())
    return file.size


class RemoteLog:
    """As it stood when this was made."""

    def __init__(self, objects: Objects, key: str) -> None:
        self._objects, self._key = objects, key
        if not (blocks := objects.directly_in(key)[0]):
            raise Missing(key)
        self.size = 0
        while (size := blocks.get(block_key("", self.size)[1:])) and self.size % BLOCK_BYTES == 0:
            self.size += size

    def content(self, start: int = 0, end: int | None = None) -> Content:
        stop = self.size if end is None else end

        def chunks() -> Iterator[bytes]:
            for at in range(start - start % BLOCK_BYTES, stop, BLOCK_BYTES) if start < stop else ():
                yield self._objects.get(block_key(self._key, at))[max(start - at, 0) : stop - at]

        return Content(stop - start, chunks)


def block_key(key: str, offset: int) -> str:
    return f"{key}/{offset // BLOCK_BYTES:06}"
