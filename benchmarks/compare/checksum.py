"""The reward of `grpo`. It costs nothing and has no ties, so that neither side can skip a reply."""

from zlib import crc32


def checksum(completions: list[str], **_: object) -> list[float]:
    return [crc32(f"{place} {text}".encode()) / 2**32 for place, text in enumerate(completions)]
