"""A bucket's objects: put, get, list and delete by key. Large ones stream, a few parts at a time."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from prefloop.storage.base import DamagedFile, Pulse, StorageError, StorageUnavailable
from prefloop.storage.bucket.connection import Connection, Missing, Taken
from prefloop.storage.content import Content

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode

PART_BYTES = 8 << 20
LARGEST_COPY_BYTES = 2 << 30
"""S3 copies up to 5 GiB by itself, but might take longer over that than a request may last."""

_PARTS_AT_ONCE = 6
_RANGE_BYTES = 4 << 20  # each download thread keeps a few times this, and the API serves several downloads at once
_MOST_PARTS = 9000  # S3 takes 10,000
_SMALL_BYTES = 1 << 20


class Seen(NamedTuple):
    e_tag: str | None
    attempt: int
    """The one that wrote it, or 0."""


class Objects:
    def __init__(self, url: str, patience_seconds: float = 0) -> None:
        self.url = url
        connection = Connection(url, patience_seconds)
        self._call, self._quick, self._bulk = connection.call, connection.quick, connection.bulk

    def reach(self, patience_seconds: float) -> None:
        self._call(lambda: self._quick.list_with_delimiter(), patience_seconds)

    def get(self, key: str) -> bytes:
        """Of an object that fits in memory."""

        def request() -> bytes:
            answer = self._quick.get(key)
            return bytes((answer if answer.meta["size"] < _SMALL_BYTES else self._bulk.get(key)).bytes())

        return self._call(request)

    def size(self, key: str) -> int:
        return self._call(lambda: self._quick.head(key))["size"]

    def see(self, key: str) -> Seen | None:
        """What a write on condition needs to know."""
        with suppress(Missing):
            answer = self._call(lambda: self._quick.get(key, options={"head": True}))
            return Seen(answer.meta["e_tag"], int(answer.attributes.get("attempt", 0)))
        return None

    def stream(self, key: str, start: int, end: int) -> Iterator[bytes]:
        def part(at: int) -> bytes:
            stop = min(at + _RANGE_BYTES, end)
            content = bytes(self._call(lambda: self._bulk.get_range(key, start=at, end=stop)))
            if len(content) != stop - at:
                raise DamagedFile(f"{key} in {self.url} is cut short. Restore it from a backup.")
            return content

        asked: deque[Future[bytes]] = deque()
        threads = ThreadPoolExecutor(_PARTS_AT_ONCE, "download")
        try:
            for at in range(start, end, _RANGE_BYTES):
                asked.append(threads.submit(part, at))
                if len(asked) == _PARTS_AT_ONCE:
                    yield asked.popleft().result()
            while asked:
                yield asked.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)  # a reader that leaves must not wait out an outage

    def put(
        self, key: str, content: bytes, mode: "PutMode" = "overwrite", attempt: int = 0, patience_seconds: float = 0
    ) -> None:
        client = self._quick if len(content) < _SMALL_BYTES else self._bulk
        marks = {"attempt": str(attempt)} if attempt else None
        self._call(lambda: client.put(key, content, mode=mode, attributes=marks, use_multipart=False), patience_seconds)

    def replace(self, key: str, content: bytes, attempt: int) -> None:
        """On condition that the object is as it was just seen, so that a write which lands late changes nothing."""
        for _ in range(5):
            seen = self.see(key)
            if seen and seen.attempt > attempt:
                return None
            with suppress(Taken):
                return self.put(key, content, {"e_tag": seen.e_tag} if seen else "create", attempt)
        raise StorageUnavailable(f"{key} in {self.url} keeps changing while it is written.")

    def upload(self, key: str, content: Content, pulse: Pulse) -> str:
        """Returns its SHA-256."""

        def send() -> str:
            digest = hashlib.sha256()

            def chunks() -> Iterable[bytes]:
                for chunk in content.chunks():
                    digest.update(chunk)
                    pulse()
                    yield chunk

            if content.size <= PART_BYTES:
                self._bulk.put(key, b"".join(chunks()), use_multipart=False)
            else:
                part_bytes = max(PART_BYTES, content.size // _MOST_PARTS)
                self._bulk.put(key, chunks(), chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE)
            return digest.hexdigest()

        return self._call(send)

    def copy(self, source: str, key: str) -> None:
        try:
            self._call(lambda: self._bulk.copy(source, key))
        except StorageError:
            self.size(source)  # SeaweedFS calls a missing source a bad request
            raise

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            self._call(lambda: (self._quick if len(keys) == 1 else self._bulk).delete(keys))

    def exists(self, key: str) -> bool:
        """Of a small object. The answer to a HEAD would not tell a missing bucket from a missing key."""
        try:
            self.get(key)
        except Missing:
            return False
        return True

    def under(self, prefix: str) -> "list[ObjectMeta]":
        """At any depth."""
        return list(self._call(lambda: self._bulk.list(prefix or None, chunk_size=1000).collect()))

    def directly_in(self, prefix: str) -> tuple[dict[str, int], list[str]]:
        """The objects' sizes by name, and the folders' names."""
        listed = self._call(lambda: self._quick.list_with_delimiter(prefix))
        sizes = {each["path"].rpartition("/")[2]: each["size"] for each in listed["objects"]}
        return sizes, [each.rpartition("/")[2] for each in listed["common_prefixes"]]
