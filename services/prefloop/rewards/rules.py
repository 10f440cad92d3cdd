"""Rewards that need no model: length, a regular expression, and a match against a column."""

import json
from collections.abc import Sequence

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


def expected_answers(row: Row, column: str) -> list[str]:
    """The column's text, or each of a list's, ready to compare. Empty where the row has none."""
    value = columns(row).get(column)
    values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
    texts = (each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)
    return [text.strip().casefold() for text in texts if text.strip()]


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
            return self._search(spec.pattern, text)
        assert spec.column is not None
        text, answers = text.strip().casefold(), expected_answers(reply.row, spec.column)
        if spec.match == "exact":
            return text in answers
        return any(_holds(text, answer) for answer in answers)

    def _search(self, pattern: str, text: str) -> bool:
        try:
            return regex.search(pattern, text, timeout=_REGEX_SECONDS, concurrent=True) is not None
        except TimeoutError:
            raise SpecError(
                f"The pattern took over {_REGEX_SECONDS:g} seconds on one reply. Write it without nested repetition.",
                code="regex_too_slow",
            ) from None
