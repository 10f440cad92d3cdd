"""Reading a grade or a winner from a judge's words. Where there is doubt, there is none."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import regex

Scale = tuple[int, int]

_THOUGHTS = regex.compile(r"(?s)\A.*</think(?:ing)?>|(?m:^) *<think(?:ing)?>.*")
_MARKUP = regex.compile(r"[*_`#$\p{Cf}]|\\boxed|</?(?:b|strong)>")
_DIGITS = r"(?>[-+]?[0-9]+(?:\.[0-9]+|,[0-9]{1,2}(?![0-9]))?)"
_OUT_OF = r" ?(?:/|\(?out of) ?(?P<top>[0-9]+)"
# Neither the start of a range, as in "1-10", nor part of something longer.
_NUMBER = rf"(?P<number>{_DIGITS})(?:{_OUT_OF})?+(?![\w%/]|[.,][0-9]| ?(?:[-–]|to|or) ?[0-9])"
_LABEL = r"""(?:score|grade|rating|verdict)["']?(?: ?\([^()\n]{0,20}\))?"""
# A number on the next line is a grade only if it is alone there, and does not begin a list.
_LINK = r"""(?:[ :=>"'\[({<]|\b(?:is|of|be|an?)\b|[-–—] |\n(?=\s*[-0-9./ ]+$)){0,12}"""
_STARTS = r"""(?<=^[-•+ ]{0,8}|[.!?]["')]? |[{,] ?["']|^ ?["'](?=\w+["']:))"""
_CONCLUDES = r"(?:final|overall|total)"


class _Form(IntEnum):
    """How plainly a number is given as the grade. Only a verdict's plainest form is read."""

    PASSING = 0
    """As in `I give it a rating of 7`, `7/10` and `[[7]]`."""
    ALONE = 1
    """A line that holds nothing else."""
    STATED = 2
    """`Score: 7`, where a line, a sentence or a JSON member begins."""
    FINAL = 3
    """`Final score: 7`, likewise."""


_PATTERNS = [
    (form, regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE))
    for form, pattern in (
        (_Form.FINAL, rf"{_STARTS}{_CONCLUDES} ?{_LABEL}{_LINK}{_NUMBER}"),
        (_Form.STATED, rf"{_STARTS}<?{_LABEL}{_LINK}{_NUMBER}"),
        (_Form.ALONE, rf"^[ \[{{]*{_NUMBER}[ .\]}})]*$"),
        (_Form.PASSING, rf"{_LABEL}{_LINK}{_NUMBER}"),
        (_Form.PASSING, rf"\[\[{_NUMBER}\]\]"),
        (_Form.PASSING, rf"\b(?:give|rate|grade|score) (?:it|this|th(?:e|is) \w+)(?: as| an?){{1,2}} {_NUMBER}"),
    )
]
_FRACTION = regex.compile(rf"(?<![\w./,-])(?={_DIGITS}{_OUT_OF}){_NUMBER}", regex.IGNORECASE)

# The letter ends its clause, so that neither "A or B" nor "a reply that…" is read.
_CHOICE = (
    r"""(?:[\s:=>"'\[(<]|\bis\b){0,12}(?:(?:reply|response|assistant) )?(?:a (?=tie))?(a|b|tie)"""
    r"""(?=[ "'\])>}]*(?:[.!(]|,(?! ?[ab]\b)|[-–—] |because\b|$))"""
)
_WINS = {"a": 1.0, "tie": 0.5, "b": 0.0}


@dataclass(frozen=True)
class _Grade:
    form: _Form
    value: float
    top: float | None
    """What it is said to be out of."""


class NoGrade(Exception):
    """Its text says why."""


def without_thoughts(verdict: str) -> str:
    """A template may open the thinking part itself, so that only its end is in the text."""
    return _THOUGHTS.sub("", verdict).strip()


def claimed_grades(reply: str, scale: Scale) -> set[float]:
    """The grades that a reply spells out, and that a judge might quote or repeat."""
    return {grade.value for grade in _grades(_plain(reply), scale) if grade.form != _Form.ALONE}


def read_grade(verdict: str, reply: str, scale: Scale, mark: str) -> float:
    """The judge's own grade. `mark` is unknown to the reply, so a grade that bears it is never a quotation."""
    text = _plain(without_thoughts(verdict))
    marked = regex.finditer(rf"score {mark}[\"']?{_LINK}{_NUMBER}", text, regex.IGNORECASE | regex.MULTILINE)
    grades = [_grade(_Form.FINAL, match) for match in marked]
    grades = grades or _unquoted(list(_grades(text.replace(mark, ""), scale)), reply, scale)
    if len({grade.value for grade in grades}) > 1:
        raise NoGrade("The verdict gives several grades.")
    low, high = scale
    if not low <= grades[0].value <= high or any(grade.top not in (None, high) for grade in grades):
        raise NoGrade(f"The grade is not on the scale from {low} to {high}.")
    return grades[0].value


def names_a_winner(replies: str) -> bool:
    """Whether they spell out a verdict that a judge might quote or repeat."""
    return bool(_winners(replies, "winner"))


def read_winner(verdict: str, replies: str, mark: str) -> float:
    """1 where the first reply wins, 0 where the second does, and 0.5 for a tie."""
    winners = _winners(without_thoughts(verdict), f"winner {mark}" if names_a_winner(replies) else "winner")
    if len(winners) != 1:
        raise NoGrade(f"The verdict names {'several winners' if winners else 'no winner'}.")
    return _WINS[winners.pop()]


def _winners(text: str, label: str) -> set[str]:
    return set(regex.findall(label + _CHOICE, _plain(text).lower(), regex.MULTILINE))


def _unquoted(grades: list[_Grade], reply: str, scale: Scale) -> list[_Grade]:
    if not grades:
        raise NoGrade("The verdict gives no grade.")
    form = max(grade.form for grade in grades)
    quoted = claimed_grades(reply, scale)
    if form < _Form.STATED:  # "It asks for a score of 10" may retell any words that hold a 10
        quoted |= {abs(_value(digits)) for digits in regex.findall(_DIGITS, _plain(reply))}
    if own := [grade for grade in grades if grade.form == form and grade.value not in quoted]:
        return own
    raise NoGrade("The verdict's grade stands in the reply, and may be a quotation.")


def _grades(text: str, scale: Scale) -> Iterator[_Grade]:
    for form, pattern in _PATTERNS:
        yield from (_grade(form, match) for match in pattern.finditer(text))
    fractions = (_grade(_Form.PASSING, match) for match in _FRACTION.finditer(text))
    yield from (grade for grade in fractions if grade.top == scale[1])  # "3/4 of the steps" is no grade


def _grade(form: _Form, match: regex.Match[str]) -> _Grade:
    return _Grade(form, _value(match["number"]), float(match["top"]) if match["top"] else None)


def _value(digits: str) -> float:
    return float(digits.replace(",", "."))


def _plain(text: str) -> str:
    """Without emphasis, and without the ways in which equal words can be written differently."""
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", text).replace("−", "-"))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
