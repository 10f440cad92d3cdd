"""Sending a file's prompts to the reward server, several at a time, and writing a row for each reply."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from prefloop.cli.bulk.prompts import PROMPT_SOURCE
from prefloop.cli.bulk.reading import InputFile, InputRow, find_parts
from prefloop.cli.bulk.writing import RecordWriter, open_output, progress_bar, unused
from prefloop.cli.output import err
from prefloop.client.chat import ChatOptions
from prefloop.client.scoring import RewardClient
from prefloop.data.column_names import CONVERSATIONS, PART_NAMES, normalize
from prefloop.data.records import Record
from prefloop.errors import DataError, InvalidInput, TooLarge
from prefloop.rendering.styles import Exchange, with_system
from prefloop.spec.chat import Choice
from prefloop.spec.rows import Message, PromptRow, as_completion
from prefloop.terminal import plain

_REPLIES_AT_ONCE = 32
_ROW_FIELDS = ("messages", "tools", "chat_template_kwargs")
_NUMBERING = ("row", "sample")
# Beside these, scoring and an upload would not read `prompt` and `response` as they stand.
_RIVALS = frozenset((*CONVERSATIONS, *PART_NAMES["history"], "completion"))


@dataclass
class _Answered:
    row: InputRow[PromptRow]
    number: int
    choices: list[Choice]
    prompt: PromptRow | None = None


@dataclass(frozen=True)
class _Run:
    client: RewardClient
    model: str
    system: str | None
    options: ChatOptions

    def answer_all(self, rows: Iterable[InputRow[PromptRow]]) -> Iterator[_Answered]:
        """In order. The pool's threads are daemons, so Ctrl-C waits for no reply."""
        best_of = dict(self.options.get("best_of") or {})
        at_once = max(_REPLIES_AT_ONCE // best_of.get("n", self.options.get("n") or 1), 2)
        with ThreadPool(at_once) as pool:
            sent: deque[AsyncResult[_Answered]] = deque()
            for number, row in enumerate(rows, 1):
                sent.append(pool.apply_async(self._answer, (row, number)))
                if len(sent) > 4 * at_once:  # so that one long reply leaves no thread idle
                    yield sent.popleft().get()
            while sent:
                yield sent.popleft().get()

    def _answer(self, row: InputRow[PromptRow], number: int) -> _Answered:
        if row.error is not None:
            return _Answered(row, number, [])
        (asked,) = row.inputs.values()
        asked = asked.model_copy(update={"prompt": with_system(Exchange(asked.prompt), self.system).prompt})
        own: ChatOptions = {"tools": asked.tools, "chat_template_kwargs": asked.chat_template_kwargs}
        own["seed"] = (self.options.get("seed") or 0) * 2**32 + number
        try:
            completion = self.client.chat(self.model, asked.prompt, **(self.options | own))
        except (InvalidInput, TooLarge) as error:
            is_own = (error.param or "").startswith(_ROW_FIELDS) or error.code == "context_length_exceeded"
            if isinstance(error, InvalidInput) and not is_own:
                raise
            row.error = f"{row.place}: {error.message}"
            return _Answered(row, number, [], asked)
        return _Answered(row, number, completion.choices, asked)


class _Table:
    """The file's own columns, and then those of a reply. `prompt` is the whole prompt, as it was sent."""

    def __init__(self, rows: InputFile[PromptRow], *, is_scored: bool) -> None:
        added = ["prompt", "response", "reasoning", *_NUMBERING, "model", "finish_reason", *["score"] * is_scored]
        added.append("error")
        sides = find_parts(dict.fromkeys(rows.columns, "text"), ())
        rivals = {*_RIVALS, *map(normalize, added)}
        if "chosen" in sides and "rejected" in sides:
            rivals |= {normalize(sides["chosen"]), normalize(sides["rejected"])}
        sources = {asked.meta[PROMPT_SOURCE] for row in rows for asked in row.inputs.values()}
        self._replaced = {column for column in rows.columns if normalize(column) == "prompt" and sources == {column}}
        self.renamed = {
            column: unused(f"original_{column}", rows.columns)
            for column in rows.columns
            if normalize(column) in rivals and column not in self._replaced
        }
        own = (self.renamed.get(column, column) for column in rows.columns if column not in self._replaced)
        self.columns = [*own, *added]

    def records(self, answered: _Answered, model: str) -> Iterator[Record]:
        kept = {name: value for name, value in answered.row.record.items() if name not in self._replaced}
        record = {self.renamed.get(name, name): value for name, value in kept.items()}
        unread = next((answered.row.record.get(name) for name in self._replaced), None)
        record["prompt"] = to_jsonable_python(answered.prompt.prompt) if answered.prompt else unread
        if answered.row.error is not None:
            yield record | {"response": None, "row": answered.number, "error": answered.row.error}
        for choice in answered.choices:
            reply: dict[str, Any] = {"response": _response(choice), "reasoning": choice.message.reasoning_content}
            reply |= {"row": answered.number, "sample": choice.index + 1, "model": model}
            reply |= {"finish_reason": choice.finish_reason, "score": choice.score}
            yield record | {name: value for name, value in reply.items() if value is not None}


def _response(choice: Choice) -> Any:
    """Text, or with tool calls a list of one message."""
    message = Message.model_validate(choice.message.model_dump(exclude={"reasoning_content"}))
    return to_jsonable_python(as_completion([message]))


def generate_rows(
    client: RewardClient,
    rows: InputFile[PromptRow],
    model: str,
    output: Path | None,
    *,
    is_csv: bool,
    system: str | None,
    options: ChatOptions,
) -> None:
    run = _Run(client, client.get_policy(model).model, system, options)
    table, ends = _Table(rows, is_scored=bool(options.get("best_of"))), Counter[str]()
    failed, first_error = 0, None
    with progress_bar("Sampling", output) as progress:
        task, answers = progress.add_task("", total=rows.count), run.answer_all(rows)
        first: list[_Answered] = []
        for answered in answers:  # the options are checked before an earlier output is overwritten
            first.append(answered)
            if answered.choices:
                break
        else:
            if output is not None and output.exists():
                raise DataError(f"No row has a reply, so {output} is left as it was. {first[0].row.error}")
        with open_output(output) as stream:
            writer = RecordWriter(stream, table.columns, is_csv)
            for answered in chain(first, answers):
                writer.write(table.records(answered, run.model))
                ends.update(choice.finish_reason for choice in answered.choices)
                failed, first_error = failed + (answered.row.error is not None), first_error or answered.row.error
                progress.advance(task)
    remarks = [*rows.notes, *(f"The file's column `{old}` is now `{new}`." for old, new in table.renamed.items())]
    remarks.append(
        f"Sampled {ends.total():,} replies to {rows.count - failed:,} of {rows.count:,} rows with {run.model}."
    )
    if ends["length"]:
        remarks.append(f"{ends['length']:,} of them stop at the length limit, which --max-new-tokens sets.")
    for remark in remarks:
        err.print(plain(remark), soft_wrap=True)
    if failed:
        raise DataError(f"{failed:,} of {rows.count:,} rows have no reply; `error` says why. {first_error}")
