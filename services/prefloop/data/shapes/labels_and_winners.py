"""Labels and winners. Nothing is cast or guessed: a value is a known spelling, or it is named in an error."""

import re
from contextlib import suppress
from typing import Any

from prefloop.data.column_names import REPLY_NOUNS
from prefloop.data.records import LeftOut, Record, quote
from prefloop.data.shapes.columns import Votes, reach
from prefloop.data.shapes.values import as_number, is_blank, is_number_like, keyword
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.rows import Completion

_GOOD = "true t 1 + yes y up thumbsup upvote good like liked positive pos desirable chosen accept accepted approve "
_BAD = "false f 0 -1 no n down thumbsdown downvote bad dislike disliked negative neg undesirable rejected reject "
_LABELS = {
    **dict.fromkeys((_GOOD + "approved helpful correct pass wahr vrai verdadero 👍 ✅ ✔ ✓ ⬆").split(), True),
    **dict.fromkeys((_BAD + "unhelpful nothelpful incorrect fail falsch faux falso 👎 ❌ ✗ ✘ ⬇").split(), False),
}
_TIES = re.compile(r"tie.*|tied|draw|equal(ly.*)?|same|both(bad|good|arebad|aregood)?|neither|nopreference|=|a=b")
_NOUN = re.compile(rf"^(?:{'|'.join(REPLY_NOUNS)}|model|assistant)|(?:isbetter|better|wins)$")
_PLACES = {**dict.fromkeys(("a", "left", "first", "a>b"), 0), **dict.fromkeys(("b", "right", "second", "b>a"), 1)}
_SIGNS = ["negative", "positive"]
_SCALE_STEPS = frozenset(map(str, range(4, 11)))
_TIE = "Neither reply won."


def is_tie(value: Any) -> bool:
    return _TIES.fullmatch(keyword(value)) is not None


def pairwise_votes(annotations: Any) -> Votes:
    """Each rater's side, from the annotations of one task in Label Studio's export."""
    votes = Votes()
    for one in annotations if isinstance(annotations, list) else ():
        if isinstance(one, dict) and not one.get("was_cancelled"):
            sides = reach(one, "result.value.selected")
            sides = [side for side in sides if side in ("left", "right")] if isinstance(sides, list) else []
            votes += sides if len(set(sides)) < 2 else ["tie"]
    return votes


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

    def merit(self, value: Any) -> int:
        """1 for a good label, -1 for a bad one, and 0 for anything else."""
        return {True: 1, None: 0, False: -1}[self.peek(value)]

    def suits(self, scores: list[Any]) -> bool:
        """Whether these scores are labels: mostly words, or numbers whose order the options turn round."""
        numbers = [keyword(one) for one in scores if is_number_like(one)]
        if 2 * len(numbers) < len(scores):
            return any(self.peek(one) is not None for one in scores if not is_number_like(one))
        merits = [self.merit(one) for one in sorted(set(numbers), key=lambda one: as_number(one, "score") or 0)]
        return not self._given.keys().isdisjoint(numbers) and merits != sorted(merits)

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
        self._signs = self._given[:2] if sorted(self._given[:2]) == _SIGNS else []
        self._sign_is_shown = True
        self._columns = columns
        self.notes: list[str] = []

    @property
    def is_signed(self) -> bool:
        return bool(self._signs)

    def read_by_sign(self, column: str, *, is_certain: bool) -> None:
        self._signs, self._sign_is_shown = _SIGNS, is_certain
        self.notes.append(
            f"{quote(column)} was read as in HelpSteer: below 0 the first reply won, above 0 the second. For the "
            f"reverse, set `winner_values=positive,negative`. To use its size too, set `columns` to margin={column}."
        )

    def check_not_signed(self, column: str, words: set[str]) -> None:
        """On a scale around 0, both 1 and 2 are for one reply. No choice of two values reads it rightly."""
        negative = {word for word in words if word.startswith("-") and is_number_like(word)}
        is_missed = words & {"-2", "-3"} and not any(word.startswith("-") for word in self._given[:2])
        if not self._signs and negative - set(self._given) and (is_missed or not self._given):
            raise self._signed(f"The winners in {quote(column)} include {quote(min(negative))}")

    def peek(self, value: Any) -> int | None:
        word = keyword(value)
        if self._signs and word not in ("true", "false") and is_number_like(word):
            self._sign_is_shown |= float(word) < 0
            return self._signs.index(_SIGNS[float(word) > 0]) if float(word) else None
        return self._places.get(word, self._places.get(_NOUN.sub("", word)))

    def read(self, value: Any, replies: list[Completion], meta: Record) -> int:
        if isinstance(value, list) and not isinstance(value, Votes) and all(isinstance(one, dict) for one in value):
            value = pairwise_votes(value)
            if not self.notes and self._columns:
                self.notes.append(
                    f"{quote(self._columns[0])} was taken as the reply that raters saw on the left. If it was on the "
                    "right, set `winner_values=right,left`."
                )
        return self._majority(value, replies, meta) if isinstance(value, Votes) else self._one(value, replies, meta)

    def _majority(self, votes: Votes, replies: list[Completion], meta: Record) -> int:
        """A rater who left it blank has no vote. One who saw a tie has, and it is for neither."""
        cast = [vote for vote in votes if not is_blank(vote)]
        if not cast:
            raise LeftOut("unrated", "No rater has chosen a reply.")
        places = []
        for vote in cast:
            with suppress(LeftOut):
                places.append(self._one(vote, replies, meta))
        for place in (0, 1):
            if 2 * places.count(place) > len(cast):
                return place
        raise LeftOut("tie", "Neither reply has more than half of the votes.")

    def _one(self, value: Any, replies: list[Completion], meta: Record) -> int:
        word, place = keyword(value), self.peek(value)
        if word in self._given[2:] or (place is None and value not in replies and _TIES.fullmatch(word)):
            raise LeftOut("tie", _TIE)
        if place is not None:
            self._seen.add(word if word in ("1", "2") else "")
            return place
        if self._signs and word == "0":
            raise LeftOut("tie", _TIE)
        for rivals in (replies, [meta.get("model_a"), meta.get("model_b")]):
            if word and rivals.count(value) == 1:
                return rivals.index(value)
        if not self._given:
            self._check_not_a_number(value)
        problem = f"The winner {quote(value)} names neither reply." if word else "The winner is blank or null."
        if self._skip_unknown:
            raise LeftOut("unknown_winner", problem)
        raise DataError(
            f"{problem} Use a, b or tie, name your own values with the option `winner_values` (first, second, then "
            "ties), or leave such rows out with `unknown_labels=skip`.",
            param="winner_values",
        )

    def _check_not_a_number(self, value: Any) -> None:
        """Skipping these would leave the 1s and 2s of the same column, with a meaning that they may not have."""
        word = keyword(value)
        if word.startswith("-") and is_number_like(word):
            raise self._signed(f"The winner is {quote(value)}")
        if word in ("0", "2", "true", "false"):
            raise self._ambiguous(value)
        if word in _SCALE_STEPS:
            raise DataError(
                f"The winner {quote(value)} looks like a step on a scale, where 1 and 2 may favour the same reply. "
                "Subtract the scale's middle and set `winner_values=negative,positive`, or name the two values that "
                "mean the first reply and the second.",
                param="winner_values",
            )

    def check_settled(self) -> None:
        """A column of nothing but 1s may count from 0 or from 1, and one with no sign may name the replies."""
        if not self._sign_is_shown:
            raise DataError(
                "No winner is below 0, so the numbers are ambiguous. If 1 and 2 name the replies, set the option "
                "`winner_values` to `1,2,0`. If any number above 0 is for the second, set it to `negative,positive`.",
                param="winner_values",
            )
        if "1" in self._seen and "2" not in self._seen and not (self._numbered or self._given):
            raise self._ambiguous(1)

    def _signed(self, seen: str) -> DataError:
        return DataError(
            f"{seen}, which is ambiguous. If the sign says which reply won, set the option `winner_values` to "
            "`negative,positive` where a negative number is for the first reply, or else to `positive,negative`. If "
            "it marks a tie, name it after the two replies' values.",
            param="winner_values",
        )

    def _ambiguous(self, value: Any) -> DataError:
        return DataError(
            f"The winner {quote(value)} is ambiguous: 1 may mean the first reply or the second, and 0 a reply or a "
            "tie. Set the option `winner_values` to the value for the first reply, then for the second, then any for "
            "a tie: `0,1`, `1,0` or `1,2,0`.",
            param="winner_values",
        )
