"""Labels and winners. Nothing is cast or guessed: a value is a known spelling, or it is named in an error."""

import re
from typing import Any

from prefloop.data.column_names import REPLY_NOUNS
from prefloop.data.records import LeftOut, Record, quote
from prefloop.data.shapes.values import keyword
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions

_GOOD = "true t 1 + yes y up thumbsup upvote good like liked positive pos desirable chosen accept accepted approve "
_BAD = "false f 0 -1 no n down thumbsdown downvote bad dislike disliked negative neg undesirable rejected reject "
_LABELS = {
    **dict.fromkeys((_GOOD + "approved helpful correct pass wahr vrai verdadero 👍 ✅ ✔ ✓ ⬆").split(), True),
    **dict.fromkeys((_BAD + "unhelpful nothelpful incorrect fail falsch faux falso 👎 ❌ ✗ ✘ ⬇").split(), False),
}
_TIES = re.compile(r"tie.*|tied|draw|equal(ly.*)?|same|both(bad|good|arebad|aregood)?|neither|nopreference|=|a=b")
_NOUN = re.compile(rf"^(?:{'|'.join(REPLY_NOUNS)}|model|assistant)|(?:isbetter|better|wins)$")
_PLACES = {**dict.fromkeys(("a", "left", "first", "a>b"), 0), **dict.fromkeys(("b", "right", "second", "b>a"), 1)}


def spelt_label(value: Any) -> bool | None:
    word = keyword(value)
    if word in _LABELS:
        return _LABELS[word]
    meanings = {_LABELS.get(piece) for piece in re.split("([👍👎])", word) if piece}  # "👍 yes"
    return meanings.pop() if len(meanings) == 1 else None


class LabelReader:
    def __init__(self, options: IntakeOptions) -> None:
        self._skip_unknown = options.unknown_labels == "skip"
        self._given = {keyword(value): True for value in options.desirable}
        for value in options.undesirable:
            if self._given.setdefault(keyword(value), False):
                raise DataError(
                    f"{quote(value)} is in both `desirable` and `undesirable`. Keep one.", param="undesirable"
                )
        # On a scale that the user has described, 1 is not "true".
        self._own_scale = any(word.lstrip("-").isdigit() for word in self._given)
        self._numbers: set[str] = set()

    def peek(self, value: Any) -> bool | None:
        word = keyword(value)
        if word in self._given or (self._own_scale and word.lstrip("-").isdigit()):
            return self._given.get(word)
        return spelt_label(value)

    def read(self, value: Any) -> bool:
        word, label = keyword(value), self.peek(value)
        if label is not None:
            if word in ("0", "-1") and word not in self._given:
                self._numbers.add(word)
            return label
        if word.isdigit() and not self._own_scale:
            raise DataError(
                f"The label {quote(value)} looks like a rating. Say which values are good and which are bad with the "
                "options `desirable` and `undesirable`, such as 4,5 and 1,2. To pair each prompt's replies by it "
                "instead, map its column to `scores` in `columns`.",
                param="desirable",
            )
        problem = f"The label {quote(value)} is neither good nor bad." if word else "The label is blank or null."
        if self._skip_unknown:
            raise LeftOut("unknown_label", problem)
        raise DataError(
            f"{problem} Use true/false, 1/0, 1/-1, up/down, yes/no or good/bad, name your own values with the options "
            "`desirable` and `undesirable`, or leave such rows out with `unknown_labels=skip`.",
            param="unknown_labels",
        )

    def notes(self) -> list[str]:
        if len(self._numbers) < 2:
            return []
        return [
            "Both 0 and -1 were read as undesirable. If 0 means neutral, set `desirable=1`, `undesirable=-1` and "
            "`unknown_labels=skip`."
        ]


class WinnerReader:
    """Reads a winner as 0 for the first reply or 1 for the second. `sides` is how the two columns' names end."""

    def __init__(self, options: IntakeOptions, columns: tuple[str, ...], sides: tuple[str, str] | None) -> None:
        self._skip_unknown = options.unknown_labels == "skip"
        self._given = [keyword(value) for value in options.winner_values]
        self._numbered = sides in (("0", "1"), ("1", "2"))
        self._places = dict(_PLACES)
        if not self._given:
            self._places |= {side: place for place, side in enumerate(sides if sides and self._numbered else "12")}
        self._places |= {keyword(column): place for place, column in enumerate(columns)}
        self._places |= {word: place for place, word in enumerate(self._given[:2])}
        self._seen: set[str] = set()

    def peek(self, value: Any) -> int | None:
        word = keyword(value)
        return self._places.get(word, self._places.get(_NOUN.sub("", word)))

    def read(self, value: Any, replies: list[str], meta: Record) -> int:
        word, place = keyword(value), self.peek(value)
        if word in self._given[2:] or (place is None and value not in replies and _TIES.fullmatch(word)):
            raise LeftOut("tie", "Neither reply won.")
        if place is not None:
            self._seen.add(word if word in ("1", "2") else "")
            return place
        for rivals in (replies, [meta.get("model_a"), meta.get("model_b")]):
            if word and rivals.count(value) == 1:
                return rivals.index(value)
        if not self._given and word in ("0", "2", "-1", "true", "false"):
            raise self._ambiguous(value)
        problem = f"The winner {quote(value)} names neither reply." if word else "The winner is blank or null."
        if self._skip_unknown:
            raise LeftOut("unknown_winner", problem)
        raise DataError(
            f"{problem} Use a, b or tie, name your own values with the option `winner_values` (first, second, then "
            "ties), or leave such rows out with `unknown_labels=skip`.",
            param="winner_values",
        )

    def check_settled(self) -> None:
        """A column of nothing but 1s may count from 0 or from 1."""
        if "1" in self._seen and "2" not in self._seen and not self._numbered and not self._given:
            raise self._ambiguous(1)

    def _ambiguous(self, value: Any) -> DataError:
        return DataError(
            f"The winner {quote(value)} is ambiguous: 1 may mean the first reply or the second, and 0 a reply or a "
            "tie. Set the option `winner_values` to the value for the first reply, then for the second, then any for "
            "a tie: `0,1`, `1,0` or `1,2,0`.",
            param="winner_values",
        )
