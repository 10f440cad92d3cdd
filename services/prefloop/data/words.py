"""A reply's length, without a tokenizer, so that the longer-reply baseline is a fact about the data alone."""

import re

# Thai, Lao, Myanmar, Khmer, kana and Han, which are written without spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")


def count_words(text: str) -> int:
    """Runs of characters between spaces. In a script without spaces, each character counts as a word."""
    if text.isascii():
        return len(text.split())
    rest, characters = _UNSPACED_CHARACTER.subn(" ", text)
    return characters + len(rest.split())
