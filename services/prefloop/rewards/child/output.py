"""What a child prints: the start of it for the log, and the end of it for an error."""

import logging

logger = logging.getLogger(__name__)

_LOGGED_BYTES_PER_CALL = 16 << 10
_LOGGED_BYTES = 8 << 20
_TAIL_BYTES, _TAIL_LINES = 1500, 15


class Output:
    def __init__(self, label: str) -> None:
        self._label = label
        self._room = _LOGGED_BYTES
        self._unlogged = self._tail = b""
        self._kept = self.size = 0

    def begin_call(self) -> None:
        self._tail, self._kept, self.size = b"", 0, 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        kept = data[: min(self._room, _LOGGED_BYTES_PER_CALL - self._kept)]
        self._kept += len(kept)
        self._room -= len(kept)
        *lines, self._unlogged = (self._unlogged + kept).split(b"\n")
        for line in lines:
            self._log(_text(line))
        if kept and not self._room:
            self._log(f"[{_LOGGED_BYTES >> 20} MB have been logged, and the rest is left out]")

    def end_call(self) -> None:
        if self._unlogged:
            self._log(_text(self._unlogged))
            self._unlogged = b""
        if self.size > self._kept and self._room:
            self._log(f"[{self.size - self._kept:,} more bytes are left out]")

    def tail(self) -> str:
        return "\n".join(_text(self._tail).rstrip().splitlines()[-_TAIL_LINES:])

    def _log(self, line: str) -> None:
        logger.info("%s printed: %s", self._label, line)


def _text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")
