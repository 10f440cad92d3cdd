"""The shapes in which one record holds all that its rows need."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from prefloop.data.limits import Limits
from prefloop.data.records import BadRow, LeftOut, Record, quote
from prefloop.data.shapes import turns
from prefloop.data.shapes.labels_and_winners import LabelReader, WinnerReader
from prefloop.data.shapes.text_lists import as_rivals, holds_rivals
from prefloop.data.shapes.transcripts import is_strict_transcript, read_open
from prefloop.data.shapes.values import as_number, is_blank, keyword
from prefloop.errors import DataError, TooLarge
from prefloop.spec.intake import ListReading
from prefloop.spec.rows import (
    Completion,
    DatasetKind,
    LabelRow,
    PairRow,
    Prompt,
    PromptRow,
    Row,
    as_completion,
    reply_turns,
)

Outcome = Row | BadRow


class Converter:
    """Turns the parts of a record into rows. Raising BadRow skips the record; yielding one skips a single row."""

    kind: DatasetKind = "pairs"

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        raise NotImplementedError

    def finish(self) -> Iterator[tuple[int, Outcome]]:
        """Rows that could be made only once every record was seen, with their lines."""
        return iter(())

    def notes(self) -> list[str]:
        return []

    def close(self) -> None:
        """Release scratch space."""


def split_fields(fields: Record, meta: Record, *parts: str) -> tuple[Prompt, list[Completion]]:
    prompt, replies = turns.split_replies(fields, [turns.read_reply(fields[part], part) for part in parts], meta)
    if any(map(turns.is_empty_reply, replies)):
        raise BadRow("empty_reply", "A reply is empty.")
    return prompt, replies


class Pairs(Converter):
    """A chosen and a rejected reply. Where either is a list of rivals, each chosen one beats each rejected one."""

    def __init__(self, limits: Limits, lists: ListReading | None) -> None:
        self._limits, self._lists = limits, lists
        self._guessed_rivals = False

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        has_list = type(fields["chosen"]) is list or type(fields["rejected"]) is list
        if not (has_list and (self._lists == "rivals" or (self._lists is None and holds_rivals(fields)))):
            yield _pair(fields, meta)
            return
        self._guessed_rivals = self._lists is None
        better, worse = as_rivals(fields["chosen"]), as_rivals(fields["rejected"])
        check_ranked_count(len(better) + len(worse), self._limits)
        for chosen, rejected in product(better, worse):
            try:
                yield _pair(fields | {"chosen": chosen, "rejected": rejected}, meta)
            except BadRow as fault:
                yield fault

    def notes(self) -> list[str]:
        note = (
            "Lists of replies were read as rivals: each chosen one over each rejected one. If a list is a "
            "conversation, set `lists=alternating`."
        )
        return [note] if self._guessed_rivals else []


def _pair(fields: Record, meta: Record) -> PairRow:
    prompt, (chosen, rejected) = split_fields(fields, meta, "chosen", "rejected")
    margin = as_number(fields["margin"], "margin") if "margin" in fields else None
    return PairRow(prompt=prompt, chosen=chosen, rejected=rejected, margin=margin, meta=meta)


class Winner(Converter):
    """Two replies, and a winner or a score for each."""

    def __init__(self, winners: WinnerReader) -> None:
        self._winners = winners
        self._cut = 0

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        if "replies" in fields:
            if not isinstance(fields["replies"], list) or len(fields["replies"]) != 2:
                raise BadRow("wrong_type", "A winner needs a list of exactly two replies.")
            fields["reply_a"], fields["reply_b"] = fields["replies"]
        prompt, replies = split_fields(fields, meta, "reply_a", "reply_b")
        won = self._winners.read(fields["winner"], replies, meta) if "winner" in fields else _higher_score(fields)
        if "turn" in meta and (judged := _up_to_turn(prompt, replies, keyword(meta["turn"]))) != replies:
            replies, self._cut = judged, self._cut + 1
        margin = as_number(fields.get("margin"), "margin")
        margin = abs(margin) if margin and self._winners.is_signed else margin
        yield PairRow(prompt=prompt, chosen=replies[won], rejected=replies[1 - won], margin=margin, meta=meta)

    def finish(self) -> Iterator[tuple[int, Outcome]]:
        self._winners.check_settled()
        return iter(())

    def notes(self) -> list[str]:
        note = f"In {self._cut:,} pair(s) the conversations were cut after the exchange that 'turn' names, from 1."
        return self._winners.notes + [note] * bool(self._cut)


def _up_to_turn(prompt: Prompt, replies: list[Completion], turn: str) -> list[Completion]:
    """MT-Bench shows both whole conversations with every vote, also with one on their first exchange."""
    later = int(turn) - sum(one.role == "user" for one in turns.as_messages(prompt)) if turn.isdecimal() else -1

    def cut(reply: Completion) -> Completion:
        messages = reply_turns(reply)
        asked = [at for at, one in enumerate(messages) if one.role == "user"]
        is_longer = 0 <= later < len(asked) and messages[asked[later] - 1].role == "assistant"
        return as_completion(messages[: asked[later]]) if is_longer else reply

    return list(map(cut, replies))


def _higher_score(fields: Record) -> int:
    first, second = as_number(fields["score_a"], "score"), as_number(fields["score_b"], "score")
    if first is None or second is None:
        raise BadRow("missing_value", "A reply has no score.")
    if first == second:
        raise LeftOut("tie", "Neither reply won.")
    return int(second > first)


def check_ranked_count(count: int, limits: Limits) -> None:
    if count > limits.ranked_replies:
        raise TooLarge(
            f"One prompt has more than {limits.ranked_replies} ranked replies. Keep fewer, or give them as pairs.",
            param="file",
        )


def ranked_pairs(ranks: Sequence[float]) -> Iterator[tuple[int, int] | LeftOut]:
    """The positions of (better, worse) for every two replies. A lower rank is better."""
    for better, worse in combinations(sorted(range(len(ranks)), key=ranks.__getitem__), 2):
        yield LeftOut("tie", "Two replies have the same rank.") if ranks[better] == ranks[worse] else (better, worse)


class Ranked(Converter):
    """A list of replies: best first, unless it comes with scores or ranks. With `labels`, its scores are labels."""

    def __init__(self, limits: Limits, labels: LabelReader | None, *, ranks_may_be_order: bool) -> None:
        self._limits = limits
        self._labels = labels
        self._ranks_may_be_order = ranks_may_be_order
        self._assumed_order = False

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        items = fields["replies"]
        if not isinstance(items, list) or len(items) < 2:
            raise LeftOut("single_reply", "It has fewer than two replies to compare.")
        check_ranked_count(len(items), self._limits)
        ranks = self._ranks(fields, items)
        prompt, replies = turns.split_replies(fields, [_read_item(item) for item in items], meta)
        usable = []
        for reply, rank in zip(replies, ranks, strict=True):
            if rank is None:
                yield LeftOut("unranked", "A reply has no rank or score.")
            elif turns.is_empty_reply(reply):
                yield BadRow("empty_reply", "A reply is empty.")
            else:
                usable.append((reply, rank))
        for pair in ranked_pairs([rank for _, rank in usable]):
            if isinstance(pair, LeftOut):
                yield pair
            else:
                yield PairRow(prompt=prompt, chosen=usable[pair[0]][0], rejected=usable[pair[1]][0], meta=meta)

    def _ranks(self, fields: Record, items: list[Any]) -> list[float | None]:
        for part, sign in (("ranks", 1), ("scores", -1)):
            if part not in fields:
                continue
            values = [None] * len(items) if fields[part] is None else fields[part]
            if not isinstance(values, list) or len(values) != len(items):
                raise BadRow("wrong_type", f"It has {len(items)} replies, but its {part} are {quote(values)}.")
            if self._labels and part == "scores":
                values = [None if is_blank(one) else self._labels.read(one) for one in values]
            numbers = [as_number(one, part.removesuffix("s")) for one in values]
            if part == "ranks" and self._ranks_may_be_order:
                _check_reads_one_way(numbers)
            return [None if number is None else sign * number for number in numbers]
        self._assumed_order = True
        return list(map(float, range(len(items))))

    def notes(self) -> list[str]:
        note = "Each list of replies was taken as best first. If a column orders them, map it to `scores` or `ranks`."
        return [note] if self._assumed_order else []


def _read_item(item: Any) -> Prompt:
    return "" if is_blank(item) else turns.read_reply(item, "reply")


def _check_reads_one_way(numbers: list[float | None]) -> None:
    """[2, 0, 1] may be each reply's rank, or the replies' positions from best to worst."""
    places = [int(number) for number in numbers if number is not None]
    places = [place - min(places) for place in places]
    if sorted(places) == list(range(len(numbers))) and [places[place] for place in places] != sorted(places):
        raise DataError(
            "The ranking may give each reply's rank, or list the replies from best to worst. If it gives ranks, say so "
            "with the option `columns`, like ranks=ranking; otherwise sort the replies best first and remove it.",
            param="columns",
        )


class Labels(Converter):
    kind: DatasetKind = "labels"

    def __init__(self, labels: LabelReader) -> None:
        self._labels = labels

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        if "completion" not in fields:
            fields["completion"] = fields.pop("prompt")
        prompt, (completion,) = split_fields(fields, meta, "completion")
        yield LabelRow(prompt=prompt, completion=completion, label=self._labels.read(fields["label"]), meta=meta)

    def notes(self) -> list[str]:
        return self._labels.notes()


class Prompts(Converter):
    """A conversation is kept up to its last reply, which goes under `meta` as `completion`."""

    kind: DatasetKind = "prompts"

    def __init__(self, reply_column: str | None) -> None:
        self._reply_column = reply_column

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        prompt = self._beside_reply(fields, meta) if self._reply_column else _before_last_reply(fields, meta)
        yield PromptRow(prompt=prompt, meta=meta)

    def _beside_reply(self, fields: Record, meta: Record) -> Prompt:
        value = fields["completion"]
        if "prompt" in fields and len(as_rivals(value)) > 1:
            raise BadRow("wrong_type", f"Its completion is {quote(value)}, which is a list and not one reply.")
        prompt, (reply,) = split_fields(fields, meta, "completion")
        _require_prompt(prompt)
        if meta.get("completion") is not None:
            meta["other_completion"] = meta["completion"]
        # A reward may read the column by its own name.
        meta |= {str(self._reply_column): value, "completion": _storable(reply)}
        return prompt


def _before_last_reply(fields: Record, meta: Record) -> Prompt:
    prompt = turns.read_prompt(fields)
    if isinstance(prompt, str) and is_strict_transcript(prompt):
        prompt, _ = read_open(prompt, [], meta)
    if isinstance(prompt, list) and prompt and prompt[-1].role == "assistant":
        reply = as_completion([prompt.pop()])
        if is_blank(meta.get("completion")):
            meta["completion"] = _storable(reply)
    _require_prompt(prompt)
    return turns.with_context(prompt, fields)


def _require_prompt(prompt: Prompt) -> None:
    if not (prompt.strip() if isinstance(prompt, str) else any(turn.content.strip() for turn in prompt)):
        raise BadRow("empty_prompt", "The prompt is empty.")


def _storable(reply: Completion) -> Any:
    return reply if isinstance(reply, str) else [turn.model_dump() for turn in reply]
