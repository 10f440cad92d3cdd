"""Recognising a shape from the first records' column names and values."""

from collections.abc import Callable
from dataclasses import dataclass, field

from prefloop.data.column_names import PART_NAMES, REPLY_NOUNS, TEMPLATE_NAMES, WHOLE_TEXTS, normalize
from prefloop.data.limits import Limits
from prefloop.data.records import Record, quote
from prefloop.data.shapes import converters, grouped, verdicts
from prefloop.data.shapes.columns import Columns, Picker, reach
from prefloop.data.shapes.doubts import doubts, unused_texts
from prefloop.data.shapes.labels_and_winners import LabelReader
from prefloop.data.shapes.signs import (
    CONTEXT,
    ends_with_reply,
    find_nested_prompt,
    find_prompt,
    find_sides,
    is_reply_list,
)
from prefloop.data.shapes.text_lists import TextLists, find_text_lists
from prefloop.data.shapes.tools import TemplateReader
from prefloop.data.shapes.transcripts import is_transcript
from prefloop.data.shapes.values import keyword
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions

_SCORE_NOUNS = ("score", "rating", "reward", "winner", "win")


@dataclass
class Shape:
    name: str
    converter: converters.Converter
    picker: Picker
    template: TemplateReader | None = None
    lists: TextLists | None = None
    notes: list[str] = field(default_factory=list)
    unused_texts: list[str] = field(default_factory=list)
    """Columns of text that play no part, and that no note has named."""


def detect_shape(sample: list[Record], options: IntakeOptions, limits: Limits) -> Shape:
    """The first shape that the columns complete, among those with a place for every part that the user named.

    Where none does, the records may be envelopes: a preference is then looked for in the objects that they hold.
    """
    given = {part for part, column in options.columns.items() if column} - CONTEXT
    shapes = [recognise for parts, recognise in _SHAPES if given <= parts]
    verdicts.check_no_rated_steps(columns := Columns(sample, options.columns))
    for recognise in shapes:
        if shape := recognise(Columns(sample, options.columns), options, limits):
            return shape
    for recognise in shapes if columns.nested else ():
        if recognise not in (_oasst, _prompts) and (shape := recognise(columns.with_nested(), options, limits)):
            return shape
    raise _unrecognised(columns)


def _shape(name: str, converter: converters.Converter, columns: Columns, options: IntakeOptions) -> Shape:
    """Find the prompt and the optional parts among the columns that are left."""
    columns.take(prompt=find_prompt(columns) or find_nested_prompt(columns))
    optional = {"system": PART_NAMES["system"], "history": PART_NAMES["history"]}
    if normalize(columns.parts.get("prompt", "").rpartition(".")[2]) == "instruction":
        optional["input"] = PART_NAMES["input"]
    if isinstance(converter, converters.Pairs | converters.Winner):
        optional["margin"] = PART_NAMES["margin"]
    for part, candidates in optional.items():
        columns.take(**{part: columns.find(part, candidates)})
    if options.languages and not columns.take(language=columns.find("language")):
        raise DataError("The option `languages` needs a column named lang or language.", param="languages")
    late = {part: names for part, names in optional.items() if part not in columns.parts.keys() | columns.refused}
    template = TemplateReader(columns.given, columns.refused, columns.parts.get("prompt", ""))
    lists = find_text_lists(name, columns, options.lists)
    notes = [lists.note] if lists and lists.note else []
    notes += doubts(name, columns, lists)
    texts = [column for column in unused_texts(columns) if not any(quote(column) in note for note in notes)]
    return Shape(name, converter, Picker(columns.parts, late, columns.raters), template, lists, notes, texts)


def _oasst(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    def find(name: str) -> str | None:
        return columns.find(name, [normalize(name)])

    tree = columns.find("tree", ["prompt"], fits=lambda one: isinstance(one, dict) and {"text", "role"} <= one.keys())
    if not columns.take(tree=tree):
        if not (find("text") and find("role") and (find("replies") or (find("message_id") and find("parent_id")))):
            return None
        for name in (*grouped.OASST_FIELDS, "replies"):
            columns.take(**{name: find(name)})
    late = {name: (normalize(name),) for name in grouped.OASST_FIELDS if not tree and name not in columns.parts}
    return Shape("oasst1", grouped.Oasst(limits, options.languages), Picker(columns.parts, late))


def _whole_texts(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    chosen, rejected = columns.find("chosen", WHOLE_TEXTS[0]), columns.find("rejected", WHOLE_TEXTS[1])
    if chosen is None or rejected is None or normalize(chosen) not in WHOLE_TEXTS[0]:
        return None
    if columns.find("chosen") != chosen and all(reach(one, chosen) == reach(one, rejected) for one in columns.sample):
        return None  # these really are prompts
    columns.take(chosen=chosen, rejected=rejected)
    columns.refused |= CONTEXT - columns.given.keys() - TEMPLATE_NAMES.keys()
    return _shape("whole_texts", converters.Pairs(limits, options.lists), columns, options)


def _pairs(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    chosen, rejected = columns.find("chosen"), columns.find("rejected")
    if chosen is None or rejected is None:
        return None
    if not columns.given.keys() & {"chosen", "rejected"} and _holds_no_replies(columns, chosen, rejected):
        return None
    columns.take(chosen=chosen, rejected=rejected)
    transcripts = columns.share(chosen, lambda one: isinstance(one, str) and is_transcript(one)) > 0.5
    return _shape("transcripts" if transcripts else "pairs", converters.Pairs(limits, options.lists), columns, options)


def _holds_no_replies(columns: Columns, chosen: str, rejected: str) -> bool:
    """Beside the replies' own columns, `winner` and `loser` name sides or models, and `good` and `bad` are ticks."""
    values = columns.values(chosen) + columns.values(rejected)
    if find_sides(columns, "reply", (*REPLY_NOUNS, "")):
        return all(isinstance(value, int | str) and " " not in str(value) for value in values)
    ticks = all(word.isdigit() or word in ("true", "false", "yes", "no", "x") for word in map(keyword, values))
    return ticks and normalize(chosen) != "chosen" and columns.find("completion") is not None


def _winner(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    found = None if "replies" in columns.given else find_sides(columns, "reply", (*REPLY_NOUNS, ""))
    if found:
        columns.take(reply_a=found[0], reply_b=found[1])
    elif _lists_answer_turns(columns, options) or not columns.take(replies=columns.find("replies", fits=is_reply_list)):
        return None
    winner, winners = verdicts.find_winner(columns, options, found)
    if not columns.take(winner=winner):
        scores = find_sides(columns, "score", _SCORE_NOUNS) if found else None
        if found is None or scores is None or verdicts.are_raters(columns, found, scores):
            return None
        columns.take(score_a=scores[0], score_b=scores[1])
    return _shape("winner", converters.Winner(winners), columns, options)


def _lists_answer_turns(columns: Columns, options: IntakeOptions) -> bool:
    return options.lists == "user_turns" and "replies" not in columns.given


def _ranked(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    if _lists_answer_turns(columns, options):
        return None
    lists = [name for name in (*columns.names, *columns.nested) if any(map(is_reply_list, columns.values(name)))]
    names = {normalize(name) for name in lists} | {normalize(name.rpartition(".")[2]) for name in lists}
    candidates = [candidate for candidate in PART_NAMES["replies"] if candidate in names]
    if not columns.take(replies=columns.find("replies", candidates, fits=lambda one: isinstance(one, list))):
        return None
    labels = LabelReader(options)
    verdicts.check_no_step_scores(columns, labels)
    notes = verdicts.find_order(columns, labels)
    notes += verdicts.check_not_steps(columns, labels)
    unsure = "ranks" not in columns.given and normalize(columns.parts.get("ranks", "")).startswith("ranking")
    reader = labels if labels.suits(verdicts.listed_values(columns, columns.parts.get("scores"))) else None
    shape = _shape("ranked", converters.Ranked(limits, reader, ranks_may_be_order=unsure), columns, options)
    shape.notes += notes
    return shape


def _labels(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    labels = LabelReader(options)
    label = columns.find("label", fits=lambda one: labels.peek(one) is not None)
    if label is None and columns.find("ranks"):
        return None
    if not columns.take(label=label or columns.find("label")):
        return None
    prompt = find_prompt(columns)
    whole = prompt is not None and columns.share(prompt, ends_with_reply) > 0.5
    if not columns.take(completion=columns.find("completion")) and not whole:
        return None
    return _shape("labels", converters.Labels(labels), columns, options)


def _ranked_rows(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    order = {"scores": columns.given["scores"]} if "scores" in columns.given else {"ranks": columns.find("ranks")}
    if not columns.take(completion=columns.find("completion"), **order):
        return None
    return _shape("ranked_rows", grouped.RankedRows(limits), columns, options)


def _prompts(columns: Columns, options: IntakeOptions, limits: Limits) -> Shape | None:
    # Half a pair is a mistake to point out, not a list of prompts.
    if _incomplete(columns) or not columns.take(prompt=find_prompt(columns) or columns.find("prompt", ["text"])):
        return None
    return _shape("prompts", converters.Prompts(columns.given.get("completion")), columns, options)


def _incomplete(columns: Columns) -> tuple[str, str] | None:
    """A column that was found, and the part that it lacks."""
    if columns.given.keys() & {"prompt", "completion"} and columns.given.keys() <= CONTEXT | {"completion"}:
        return None
    for part, other in (("chosen", "rejected"), ("rejected", "chosen")):
        if column := columns.find(part, [name for name in PART_NAMES[part] if part in name or "preferred" in name]):
            return column, other
    if sides := find_sides(columns, "reply", REPLY_NOUNS):
        return sides[0], "winner"
    needs = {"label": "completion", "reply_a": "reply_b", "reply_b": "reply_a"}
    return next(((columns.given[part], other) for part, other in needs.items() if part in columns.given), None)


def _unrecognised(columns: Columns) -> DataError:
    lacking = _incomplete(columns) or _incomplete(columns.with_nested())
    if lacking and lacking[1] not in columns.given:
        column, part = lacking
        raters = ", or several raters like winner=A+B+C" * (part == "winner")
        return DataError(
            f"Nothing was found to play `{part}` beside {quote(column)}. {columns.described()} Name it with the option "
            f"`columns`, like {part}=NAME{raters}.",
            param="columns",
        )
    return DataError(
        f"No known shape fits the data. {columns.described()} Say which is which with the option `columns`: "
        "prompt=P,chosen=A,rejected=B for pairs; prompt=P,completion=A,label=L for labels; "
        "prompt=P,reply_a=A,reply_b=B,winner=W for a winner; prompt=P,completion=A for good replies; or prompt=P for "
        "prompts alone. A file with a prompt on each line needs `format=text`.",
        param="columns",
    )


_SHAPES: list[tuple[set[str], Callable[[Columns, IntakeOptions, Limits], Shape | None]]] = [
    (set(), _oasst),
    ({"chosen", "rejected", "margin"}, _whole_texts),
    ({"chosen", "rejected", "margin"}, _pairs),
    ({"reply_a", "reply_b", "replies", "winner", "score_a", "score_b", "margin"}, _winner),
    ({"replies", "scores", "ranks"}, _ranked),
    ({"completion", "label"}, _labels),
    ({"completion", "scores", "ranks"}, _ranked_rows),
    ({"completion"}, _prompts),
]
