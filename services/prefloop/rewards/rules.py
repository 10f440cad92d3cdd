"""Rewards that need no model: length, a regular expression, and a match against a column."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import regex

from prefloop.data.tally import count_words
from prefloop.errors import SpecError
from prefloop.rewards.base import Call, RawScores, Reply, Reward
from prefloop.spec.rows import Row, TemplateInputs

_REGEX_SECONDS = 2.0
# Only these continue a word, since many other scripts are written without spaces.
_WORD = r"[\p{Latin}\p{Greek}\p{Cyrillic}0-9]"


def columns(row: Row) -> dict[str, object]:
    return {
        name: value for name, value in row if name not in ("prompt", "meta", *TemplateInputs.model_fields)
    } | row.meta


def column_names(row: Row, *, nested: bool) -> list[str]:
    """With `nested`, a column that holds an object is named by each of its fields, dotted."""
    return list(_leaves(columns(row)) if nested else columns(row))


def _leaves(values: Mapping[str, object]) -> Iterator[str]:
    for name, value in values.items():
        yield from (f"{name}.{leaf}" for leaf in _leaves(value)) if isinstance(value, dict) and value else [name]


def column_value(row: Row, column: str) -> object:
    """A column of just that name or, failing that, the nested field that its dots lead to. None where there is none."""
    return _follow(columns(row), column)


def _follow(value: object, path: str) -> object:
    if isinstance(value, list):
        value = {str(place): each for place, each in enumerate(value)}
    if not isinstance(value, dict):
        return None
    first, dot, rest = path.partition(".")
    return value.get(path) if path in value or not dot else _follow(value.get(first), rest)


def written_answers(row: Row, column: str) -> list[str]:
    """The column's text, or each of a list's. Empty where the row has none."""
    value = column_value(row, column)
    values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
    texts = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)
    return [text.strip() for text in texts if text.strip()]


def _holds(text: str, answer: str) -> bool:
    """As whole words and whole numbers: "4" is in none of "42", "4.5", "0.4", "4,000", "3/4" and "-4"."""
    before = rf"(?<!{_WORD})" + (rf"(?<!\d[.,/]|(?<!{_WORD})[-−])" if answer[0].isdigit() else "")
    after = rf"(?!{_WORD})" + (r"(?![,/]\d|\.0*[1-9])" if answer[-1].isdigit() else "")
    return regex.search(before + regex.escape(answer) + after, text) is not None


class Rule(Reward):
    def score(self, call: Call[RawScores], replies: Sequence[Reply], *, classify: bool) -> RawScores:
        scores = [float(self._score(reply)) for reply in replies]
        has_classes = classify and self.spec.rule != "length"
        return RawScores(scores, positive=[score > 0 for score in scores] if has_classes else None)

    def _score(self, reply: Reply) -> float:
        spec, text = self.spec, reply.words(self.spec.reads)
        if spec.target_length is not None:
            return -abs(count_words(text) - spec.target_length) / spec.target_length
        if spec.pattern is not None:
            return bool(_matches("pattern", spec.pattern, text, every=False))
        assert spec.column is not None
        text = self._comparable(text)
        answers = [answer for each in written_answers(reply.row, spec.column) if (answer := self._comparable(each))]
        if spec.match == "exact":
            return text in answers
        return any(_holds(text, answer) for answer in answers)

    def _comparable(self, text: str) -> str:
        """Of the last match of `extract`, the first group that took part, or else all of it."""
        if self.spec.extract is not None and (found := _matches("extract", self.spec.extract, text, every=True)):
            text = next((group for group in found[-1].groups() if group is not None), found[-1][0])
        return text.strip().casefold()


def _matches(field: str, pattern: str, text: str, *, every: bool) -> list["regex.Match[str]"]:
    try:
        found = regex.finditer(pattern, text, timeout=_REGEX_SECONDS, concurrent=True)
        return list(found if every else islice(found, 1))
    except TimeoutError:
        raise SpecError(
            f"The pattern took over {_REGEX_SECONDS:g} seconds on one reply. "
            f"Write `{field}` without nested repetition.",
            code="regex_too_slow",
        ) from None
