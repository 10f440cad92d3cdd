"""In the child: whether a reply's final answer equals the right one.

math-verify reads and compares values. Left alone it would take one value out of a list of guesses, and read a bare
`2\\sqrt{3}` as 2, so the text that states the answer is found here.
"""

import logging
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import regex
from math_verify import parse, verify

Value = list[Any]
"""math-verify's readings of one answer: a SymPy object where it has one, and the text."""

_BOXED = regex.compile(r"\\(?:boxed|fbox)\s*(?P<braces>\{(?:[^{}\\]++|\\.|(?&braces))*+\})", regex.DOTALL)
_TAGGED = regex.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", regex.DOTALL)
# Followed by a word, or by a number, a dot and a word, the hashes are a Markdown heading.
_HASHES = regex.compile(r"(?<!#)####(?!#)[ \t]*+(?![*]*(?:\p{L}{2}|\d+[.):] \W*\p{L}))([^\n#]+)")
_LAST_LINE = regex.compile(r"####([^\n#]+)\Z")
_SAID = regex.compile(
    r"(?i)\banswer\b(?:[*\s]*(?:is\b|(?P<colon>:)|=)| to [^\n.]{1,60}? is\b)[*:\s]*"
    r"(?P<claim>(?s:\\\[.*?\\\]|\$\$.*?\$\$)(?!\s+or\b)|(?:[.?!]?\s+or\b|(?![.?!]\s)[^\n])+)"
)
_WORKING = regex.compile(r"^\p{L}{2}|^\d+[.)] \W*\p{L}|\d ?=")
_HAS_MATH = regex.compile(r"[\d$\\]|^\W*\p{L}\W*$")
_NOT_WORDS = regex.compile(r"\\(?:text\w*|math\w+|mbox|begin|end|operatorname)\s*\{[^{}]*\}|\\\p{L}+")
_WORD = regex.compile(
    r"(?<![\p{L}\d^_{])(?!(?:a(?:rc)?)?(?:sin|cos|tan)h?\b|(?:log|exp|sqrt|and)\b)"
    r"(?:\p{L}{3,}|Or\b|(?i:is|it|so|to|of|be|in|we|my|he)\b|[^\P{L}\p{Latin}\p{Greek}])"
)
_NUMBER = r"(?<![\w.^{/])(?:\\\(|\$)?-?\$?(?>\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?+(?:\\\)|\$\$?)?"
_OR = r"(?:\s\p{L}+)?[\s,;.?]+(?:(?:or|maybe|perhaps|possibly)\b,?\s+)+"
_LIST = regex.compile(rf"(?i)(?P<item>{_NUMBER})(?:(?:(?P<or>{_OR})|,?\s+and\s+|[\s,;|]+)(?P<item>{_NUMBER}))+")


def load() -> Callable[[str, list[str]], float | None]:
    logging.disable(logging.WARNING)  # that its own time limits are off: they cannot stop arithmetic in C
    grade("The answer is 0.5.", [r"\frac12"])  # the first answer builds the parsers, which is no reply's fault
    return grade


def grade(text: str, answers: list[str]) -> float | None:
    """None if no right answer can be read."""
    right = [value for answer in answers if (value := _right_value(answer.replace("−", "-")))]
    if not right:
        return None
    given = _stated(text.replace("−", "-"))
    return float(bool(given) and any(_agrees(value, given) for value in right))


def _agrees(right: Value, given: list[str]) -> bool:
    """Several answers must all be right, or be the right set together."""
    if all(verify(right, _read(each), timeout_seconds=None) for each in dict.fromkeys(given)):
        return True
    return len(given) > 1 and verify(right, _read(", ".join(given), as_math=True), timeout_seconds=None)


def _right_value(answer: str) -> Value | None:
    marked = _LAST_LINE.findall(answer) or _marked(answer)
    value = _read(_announced(marked[-1]) if marked else answer)
    return value if any(not isinstance(reading, str) for reading in value) else None


def _marked(text: str) -> list[str]:
    boxed = [found["braces"][1:-1] for found in _BOXED.finditer(text)]
    others = [each for pattern in (_TAGGED, _HASHES) for each in pattern.findall(text) if not _BOXED.search(each)]
    return [each for each in boxed + others if each.strip()]


def _said(text: str) -> list[str]:
    """What follows "Answer:" may instead be the first step of the working, which then goes on."""
    return [
        found["claim"]
        for found in _SAID.finditer(text)
        if _HAS_MATH.search(found["claim"])
        and not (
            found["colon"]
            and _WORKING.search(text[found.start("claim") :].partition("\n")[0])
            and regex.search(r"\d", text, pos=found.end())
        )
    ]


def _stated(text: str) -> list[str]:
    """Every answer that the reply gives as its final one."""
    if claims := _marked(text) or _said(text):
        return [each for claim in claims for each in _listed(claim) or [_announced(claim)]]
    text = regex.sub(r"(?i)answer", "result", text)  # math-verify would take any number that follows the word
    last_digit = regex.search(r"(?r)\d", text)
    return _listed(text, last_digit.end() if last_digit else 0) or [text]


def _listed(text: str, reaching: int = 0) -> list[str]:
    """The numbers that prose offers side by side. Two that a sentence goes on from, as in "By 2020, 7 had", are not."""
    if not _is_prose(text):
        return []
    return [
        item
        for found in _LIST.finditer(text)
        if found.end() >= reaching
        and (found["or"] or len(found.captures("item")) > 2 or not regex.match(r" *[\w)\]+*^=-]", text[found.end() :]))
        for item in found.captures("item")
    ]


def _is_prose(text: str) -> bool:
    return _WORD.search(_NOT_WORDS.sub(" ", text)) is not None


def _announced(claim: str) -> str:
    """After these words math-verify takes the first value, where it would take the last."""
    return f"The answer is {claim}" if _is_prose(claim) else claim


def _read(text: str, *, as_math: bool = False) -> Value:
    if not as_math and _is_prose(text):
        return parse(text, parsing_timeout=None)
    text = text.strip().removesuffix(".").strip("* \n").removesuffix(".")
    text = regex.sub(r"(?<!\\)(?:\\[][()]|\$\$)", "", text).strip()
    text = regex.sub(r"^-?\d+(?:\.\d+)?[eE][-+]?\d{1,3}$", lambda found: f"{Decimal(found[0]):f}", text)
    text = regex.sub(r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", text)
    if regex.fullmatch(r"-?\d{1,3}(?: \d{3})+", text):
        text = text.replace(" ", "")
    # LaTeX would add up or multiply numbers that only spaces divide.
    text = regex.sub(r"(?<=(?<!\\[a-z]+\s*\d*)\d)[\s;|]+(?=\d)", ", ", text)
    return parse(rf"\boxed{{{text}}}", parsing_timeout=None)
