"""Which column says which reply is better, and in what terms. What could be read both ways is refused."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from prefloop.data.column_names import PART_NAMES, normalize
from prefloop.data.records import quote, quote_all
from prefloop.data.shapes.columns import Columns, reach
from prefloop.data.shapes.labels_and_winners import LabelReader, WinnerReader, pairwise_votes, spelt_label
from prefloop.data.shapes.signs import Sides
from prefloop.data.shapes.values import as_number, is_blank, is_number_like, keyword
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions

# HelpSteer 2 and 3 give a strength from -3, where the first reply is much better, to 3.
_STRENGTHS = ("preferencestrength", "overallpreference")
_HELPSTEER = frozenset(("individualpreference", "preferencestatement", "preferenceelaboration"))
_ORDER_WORD = re.compile(
    "score|rating|reward|rank|vote|likes|label|correct|quality|grade|helpful|prefer|accepted|verdict|judg|passe[sd]|"
    "success|solved|chosen|best|good"
)
_BEST_INDEX = re.compile("(best|prefer|chosen|select|pick|winn|win(?=i|p)|correct).*(index|idx|position)")
_STEP = re.compile(r"\W*step\s*(\d+)", re.IGNORECASE)


def find_winner(columns: Columns, options: IntakeOptions, found: Sides | None) -> tuple[str | None, WinnerReader]:
    winners = WinnerReader(options, found[:2] if found else (), found[2] if found else None)
    column = columns.find("winner", fits=lambda one: winners.peek(one) is not None)
    column = column or columns.find("winner", fits=lambda one: not isinstance(one, list | dict))
    if found and not column and "winner" not in columns.refused:
        column = _find_annotations(columns) or _find_strength(columns)
    if column is None or "score_a" in columns.given:
        return None, winners
    words = {keyword(value) for rater in columns.raters or [column] for value in columns.values(rater)}
    is_strength = normalize(column) in _STRENGTHS and all(map(is_number_like, words))
    if is_strength and found and found[2] == ("1", "2") and not options.winner_values:
        # Without a sign to show for it, 1 and 2 could name the replies.
        winners.read_by_sign(column, is_certain=not _HELPSTEER.isdisjoint(map(normalize, columns.names)))
    else:
        winners.check_not_signed(column, words)
    return column, winners


def _find_annotations(columns: Columns) -> str | None:
    """Label Studio's export. Tasks that nobody has got to yet are in it too."""
    has_votes = "annotations" in columns.names and any(map(pairwise_votes, columns.values("annotations")))
    return "annotations" if has_votes else None


def _find_strength(columns: Columns) -> str | None:
    """It may be the margin as well, and so need not be free."""
    return next((name for name in columns.names if normalize(name) in _STRENGTHS), None)


def find_order(columns: Columns, labels: LabelReader) -> list[str]:
    """Give `ranks` or `scores` to the column, or the key of each reply, that orders the replies. Returns notes."""
    if not columns.given.keys().isdisjoint({"ranks", "scores"}):
        return []
    replies = columns.parts["replies"]
    keys = _keys_of_items(columns, replies)
    for part in ("ranks", "scores"):
        inside = next((keys[name] for name in PART_NAMES[part] if name in keys and part not in columns.refused), None)
        column = columns.find(part, fits=lambda one: isinstance(one, list))
        columns.take(**{part: column or (None if "ranks" in columns.parts else inside)})
    used = columns.parts.get("ranks") or columns.parts.get("scores")
    others = [one for one in (*keys.values(), *columns.unused()) if one != used and _may_order(columns, one, labels)]
    if used and others:
        return [
            f"The replies were ranked by {quote(used)}. To rank them by {quote_all(others)} instead, map that in "
            f"`columns`, like scores={others[0][:100]}."
        ]
    if not used and not columns.refused & {"ranks", "scores"}:
        for name in others:
            if not _is_sorted(columns, name, labels):
                turned = "or to ranks=… if lower is better"
                if labels.suits(listed_values(columns, name)):
                    turned = "and say which labels are good and bad with `desirable` and `undesirable`"
                raise DataError(
                    f"The replies are not in the order of {quote(name)}. To rank them by it, set `columns` to "
                    f"scores={name[:100]}, {turned}. If they are best first, set it to scores=",
                    param="columns",
                )
        _check_no_best_index(columns)
    return []


def _check_no_best_index(columns: Columns) -> None:
    for name in columns.unused():
        if _BEST_INDEX.search(normalize(name)) and any(keyword(one) != "0" for one in columns.values(name)):
            raise DataError(
                f"{quote(name)} seems to say which reply is best, so the lists may not be best first. For lists of "
                f"two, set `columns` to winner={name[:100]}. If they are best first, set it to scores=",
                param="columns",
            )


def _keys_of_items(columns: Columns, replies: str) -> dict[str, str]:
    items = (item for value in columns.values(replies) if isinstance(value, list) for item in value[:16])
    keys = dict.fromkeys(key for item in items if isinstance(item, dict) for key in list(item)[:100])
    return {normalize(str(key)): f"{replies}.{key}" for key in list(keys)[:100]}


def listed_values(columns: Columns, name: str | None) -> list[Any]:
    """The items of a column's lists, without the blank ones."""
    lists = [value for value in columns.values(name) if isinstance(value, list)] if name else []
    return [one for value in lists for one in value if not is_blank(one)]


def _may_order(columns: Columns, name: str, labels: LabelReader) -> bool:
    def has_numbers(value: Any) -> bool:
        return isinstance(value, list) and any(map(is_number_like, value))

    def has_words(value: Any) -> bool:
        return isinstance(value, list) and any(labels.merit(one) and not is_number_like(one) for one in value)

    if _ORDER_WORD.search(normalize(name.rpartition(".")[2])) and columns.share(name, has_numbers) > 0.5:
        return True
    return columns.share(name, has_words) > 0.5 and _has_one_for_each_reply(columns, name)


def _has_one_for_each_reply(columns: Columns, name: str) -> bool:
    pairs = ((reach(record, name), reach(record, columns.parts["replies"])) for record in columns.sample)
    fits = [len(one) == len(replies) for one, replies in pairs if isinstance(one, list) and isinstance(replies, list)]
    return 2 * sum(fits) > len(fits)


def _is_sorted(columns: Columns, name: str, labels: LabelReader) -> bool:
    are_labels = labels.suits(listed_values(columns, name))

    def merits(values: list[Any]) -> list[float]:
        if are_labels:
            return [labels.merit(one) for one in values if not is_blank(one)]
        return [as_number(one, name) or 0 for one in values if is_number_like(one)]

    lists = (value for value in columns.values(name) if isinstance(value, list))
    return all(first >= second for value in lists for first, second in pairwise(merits(value)))


def check_not_steps(columns: Columns, labels: LabelReader) -> list[str]:
    """Paired as rivals, steps would teach that the first line of a proof beats its last. Returns notes."""
    if "scores" in columns.given or "ranks" in columns.given:
        return []
    replies, scores = columns.parts["replies"], columns.parts.get("scores", "")
    values = listed_values(columns, scores)
    are_labels = labels.suits(values) or (bool(values) and all(spelt_label(one) is not None for one in values))
    is_trl_layout = are_labels and (normalize(replies), normalize(scores)) == ("completions", "labels")
    if is_trl_layout or ("replies" not in columns.given and columns.share(replies, _counts_steps) > 0.5):
        remedy = f"scores={scores[:100]}" if scores else f"replies={replies[:100]}"
        raise _stepwise(replies, f"If they are rival replies, set `columns` to {remedy}.")
    note = (
        f"The texts in {quote(replies)} were read as rival replies, each good one over each bad one. If they are the "
        "steps of one answer, these pairs are wrong: join each answer's steps into one completion with one label."
    )
    return [note] if are_labels else []


def check_no_step_scores(columns: Columns, labels: LabelReader) -> None:
    """A number for each item of the list, under a name like `step_labels`."""
    if columns.given.keys().isdisjoint({"replies", "ranks", "scores"}):
        for name in columns.unused():
            if (
                "step" in normalize(name)
                and _may_order(columns, name, labels)
                and _has_one_for_each_reply(columns, name)
            ):
                remedy = f"If they are rival replies, set `columns` to scores={name[:100]}."
                raise _stepwise(columns.parts["replies"], remedy)


def are_raters(columns: Columns, replies: Sides, scores: Sides) -> bool:
    """Beside replies A and B, `rating_1` to `rating_3` are three people's votes, and not a score for each reply."""
    third = normalize(scores[1]).replace("2", "3")
    is_numbered_apart = scores[2] == ("1", "2") != replies[2] and "score_a" not in columns.given
    return is_numbered_apart and third in map(normalize, columns.names)


def check_no_rated_steps(columns: Columns) -> None:
    """PRM800K as OpenAI published it."""
    if not columns.given and any(isinstance(reach(one, "label.steps.0.completions"), list) for one in columns.sample):
        raise _stepwise("label.steps", "For its questions alone, set `columns` to prompt=question.problem,label=")


def _counts_steps(value: Any) -> bool:
    numbers = list(_step_numbers(value[:3])) if isinstance(value, list) else []
    return len(numbers) > 1 and numbers == ["1", "2", "3"][: len(numbers)]


def _step_numbers(texts: list[Any]) -> Iterator[str]:
    return (found[1] for text in texts if isinstance(text, str) and (found := _STEP.match(text)))


def _stepwise(column: str, remedy: str) -> DataError:
    return DataError(
        f"This is stepwise data: {quote(column)} holds the steps of one answer, and no job kind learns from single "
        f"steps. Join each answer's steps into one completion with one label. {remedy}",
        param="columns",
    )
