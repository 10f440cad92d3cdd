"""Text files: which encoding and line ends they have, and their lines."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from prefloop.data.limits import MIB, Limits
from prefloop.errors import DataError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_ASCII = bytes(range(128))
_NOT_IN_CP1252 = re.compile(rb"[\x81\x8d\x8f\x90\x9d]")
# Western text has an accent here and there. Whole words of high bytes are another script in a code page of its own.
_FOREIGN_WORD = re.compile(rb"(?=[\x80-\xff]{0,3}[\xc0-\xff])[\x80-\xff]{4,}")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@dataclass(frozen=True)
class TextFile:
    """A seekable file that can be read as text any number of times, one reading at a time."""

    file: IO[bytes]
    encoding: str
    limits: Limits

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Bytes that do not decode become lone surrogates, so that only their own row is lost."""
        self.file.seek(0)
        stream = io.TextIOWrapper(self.file, self.encoding, errors="surrogateescape", newline="")
        try:
            if stream.read(1) != "\ufeff":
                stream.seek(0)
            yield stream
        except UnicodeError as error:
            raise DataError(
                f"The file is not valid {self.encoding}, or is cut short. Save it as UTF-8, or set `encoding`.",
                param="encoding",
            ) from error
        finally:
            if not self.file.closed:
                stream.detach()

    def head(self, size: int = MIB) -> str:
        with self.open() as stream:
            return stream.read(size)

    def lines(self) -> Iterator[str]:
        """Each line with its ending, which is LF, CRLF or CR."""
        with self.open() as stream:
            number = 0
            while line := stream.readline(self.limits.row_bytes + 1):
                number += 1
                self.limits.check_row(len(line), "line", number)
                yield line

    def line_ending(self) -> str:
        """CRLF or CR where the file has no other line break, even inside its cells; otherwise LF."""
        ending = "\r"
        with self.open() as stream:
            while chunk := stream.read(MIB):
                chunk += stream.read(1) if chunk.endswith("\r") else ""
                if chunk.count("\n") > chunk.count("\r\n"):
                    return "\n"
                ending = "\r\n" if "\n" in chunk else ending
        return ending


def open_text(file: IO[bytes], encoding: str | None, limits: Limits) -> TextFile:
    file.seek(0)
    head = file.read(4096)
    encoding = encoding or _marked_encoding(head) or _wide_encoding(head)
    start = head.decode(encoding or "latin-1", errors="ignore")
    if len(_CONTROL.findall(start)) > max(3, len(start) // 50):
        raise DataError(
            "The file is not text, Parquet or an xlsx workbook. Save it as JSON Lines or CSV.", param="file"
        )
    return TextFile(file, encoding or _narrow_encoding(file), limits)


def _marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)


def _wide_encoding(head: bytes) -> str | None:
    """Without a byte-order mark, the zero bytes of ASCII characters tell the width and the order."""
    zeros = [head[offset::4].count(0) / max(1, len(head) // 4) for offset in range(4)]
    if min(zeros[2:]) > 0.9 and zeros[0] < 0.1:
        return "utf-32-le"
    if min(zeros[:2]) > 0.9 and zeros[3] < 0.1:
        return "utf-32-be"
    even, odd = zeros[0] + zeros[2], zeros[1] + zeros[3]
    if max(even, odd) > 0.2 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _narrow_encoding(file: IO[bytes]) -> str:
    """UTF-8 or Windows-1252, judged on the whole file: the first accent may be on its last line."""
    file.seek(0)
    high = invalid = foreign = 0
    first_invalid_line, lines = 0, 1
    while chunk := file.read(MIB) + file.readline(MIB):
        if not chunk.isascii():
            high += len(chunk.translate(None, _ASCII))
            try:
                chunk.decode()
            except UnicodeDecodeError as error:
                first_invalid_line = first_invalid_line or lines + chunk.count(b"\n", 0, error.start)
                invalid += len(chunk) - len(chunk.decode(errors="ignore").encode())
                foreign += sum(map(len, _FOREIGN_WORD.findall(chunk))) + 20 * len(_NOT_IN_CP1252.findall(chunk))
        lines += chunk.count(b"\n")
    if invalid <= high / 4:
        return "utf-8"
    if foreign > high / 5:
        raise DataError(
            f"Line {first_invalid_line} is neither UTF-8 nor Windows-1252. Save the file as UTF-8, or name its "
            "encoding with the option `encoding`, such as cp1251, gbk or cp932.",
            param="encoding",
        )
    # Where part of the file is UTF-8, reading all of it as Windows-1252 would garble that part unannounced.
    return "cp1252" if invalid > 0.95 * high else "utf-8"
