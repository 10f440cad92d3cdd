"""Bounds on what is read. They lie well above real use, and stop a small file from filling memory or the disk."""

from dataclasses import dataclass, replace
from typing import Any

from prefloop.errors import TooLarge

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 4 * GIB
    """The file as it is sent."""
    expanded_bytes: int = 16 * GIB
    """The file once decompressed, and also the rows made from it."""
    expansion_ratio: int = 500
    """How many times larger a compressed file may become, once it is past 64 MiB."""
    row_bytes: int = 16 * MIB
    """One line, record or table row."""
    nesting: int = 100
    """Lists and objects inside one another."""
    columns: int = 16_384
    """Columns in a table, or keys in a record."""
    ranked_replies: int = 256
    """Replies ranked against each other: n of them make n(n-1)/2 pairs."""
    workbook_text_bytes: int = 512 * MIB
    """A workbook's table of texts, which has to be held in memory."""

    def for_file(self, size: int) -> "Limits":
        """Ranked lists and dictionaries repeat text, so a small file could otherwise still make gigabytes of rows."""
        return replace(self, expanded_bytes=min(self.expanded_bytes, max(GIB, size * self.expansion_ratio)))

    def check_upload(self, size: int) -> None:
        if size > self.upload_bytes:
            raise TooLarge(
                f"The file is larger than {describe_size(self.upload_bytes)}. Compress it with gzip, or split it.",
                param="file",
            )

    def check_expansion(self, compressed: int, expanded: int) -> None:
        if expanded > self.expanded_bytes:
            raise TooLarge(f"The data expands past {describe_size(self.expanded_bytes)}. Split it.", param="file")
        if expanded > 64 * MIB and expanded > compressed * self.expansion_ratio:
            raise TooLarge(
                f"The file expands to over {self.expansion_ratio} times its size, which real text does not. "
                "If it is sound, send it as uncompressed JSON Lines or CSV.",
                param="file",
            )

    def check_row(self, size: int, where: str, number: int) -> None:
        if size > self.row_bytes:
            raise TooLarge(
                f"{where.capitalize()} {number} is longer than {describe_size(self.row_bytes)}. "
                "Shorten or remove it, or close the quote or bracket that it leaves open.",
                param="file",
            )

    def check_nesting(self, value: Any, where: str, number: int) -> None:
        if self.is_too_deep(value):
            raise self.too_deep(where, number)

    def is_too_deep(self, value: Any) -> bool:
        level = [value]
        for _ in range(self.nesting + 1):
            containers = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, _NESTED)]
            if not containers:
                return False
            level = [child for container in containers for child in container]
        return True

    def too_deep(self, where: str, number: int) -> TooLarge:
        return TooLarge(
            f"{where.capitalize()} {number} has lists or objects over {self.nesting} deep. Flatten or remove it.",
            param="file",
        )


_NESTED = (dict, list, tuple)

DEFAULT_LIMITS = Limits()


def describe_size(count: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count} bytes"
