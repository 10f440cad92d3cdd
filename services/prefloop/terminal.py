"""Text that is safe to print: a terminal acts on escape codes, wherever they came from."""

import re

# Control characters but tab and newline, the marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """The text with anything that a terminal would act on spelt out, like \\x1b."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def plain_json(document: str) -> str:
    """The same for JSON, with its own escapes, so that it still parses to the same values."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def clipped(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
