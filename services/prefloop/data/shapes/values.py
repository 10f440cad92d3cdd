"""Single values: text as it was written, numbers, and keywords however they are spelt."""

import json
import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

from prefloop.data.records import BadRow, WrittenFloat, quote

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|[.,]\d{1,30})(e[+-]?\d{1,2})?")
_EMOJI_MODIFIERS = re.compile("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")


def is_missing(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: Any) -> bool:
    return not value or value.isspace() if isinstance(value, str) else is_missing(value) or value == []


def is_number_like(value: Any) -> bool:
    """A number or a boolean, however it is spelt."""
    if isinstance(value, list | dict) or (isinstance(value, str) and len(value) > 100):
        return False
    return (word := keyword(value)) in ("true", "false") or _NUMBER.fullmatch(word) is not None


def as_text(value: Any, part: str) -> str:
    if isinstance(value, str):
        return value
    if is_missing(value):
        raise BadRow("missing_value", f"It has no {part}.")
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, list | tuple | dict):
        raise BadRow("wrong_type", f"Its {part} is {quote(value)}, which is neither text nor messages.")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def as_number(value: Any, part: str) -> float | None:
    """None where the value is blank."""
    if is_blank(value):
        return None
    word = keyword(value)
    if word in ("true", "false"):
        return float(word == "true")
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise BadRow("not_a_number", f"Its {part} is {quote(value)}, which is not a number.")


def keyword(value: Any) -> str:
    """One spelling for a label or a winner: `1`, `1.0` and `"+1"` are "1"; `" Thumbs_Up."` is "thumbsup"."""
    return "" if is_missing(value) else _keyword(str(value)[:200])


@lru_cache(maxsize=1024)
def _keyword(text: str) -> str:
    text = _EMOJI_MODIFIERS.sub("", unicodedata.normalize("NFKC", text)).casefold().strip()
    text = text.replace("−", "-").replace("–", "-").removeprefix("'")
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0.0:.15g}"
    if any(map(str.isalpha, text)):
        return re.sub(r"[\s_\-.:!()']+", "", text)
    return text
