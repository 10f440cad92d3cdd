"""Sending a file's rows to the reward server, a batch at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Unpack

from prefloop.cli.bulk.reading import InputFile, InputRow
from prefloop.cli.bulk.writing import Writer, open_output, progress_bar
from prefloop.cli.output import err
from prefloop.client.scoring import RewardClient, ScoreOptions
from prefloop.errors import DataError, InvalidInput, TooLarge
from prefloop.spec.scoring import ScoreInput
from prefloop.terminal import plain

_INPUT_PREFIX = re.compile(r"^inputs[\w.]*: ")
_KEEP_ALIVE_SECONDS = 60


@dataclass
class _Run:
    client: RewardClient
    model: str
    options: ScoreOptions
    prompts_cut: int = 0
    responses_cut: int = 0
    escaped: int = 0
    unwritten: int = 0

    def score(self, rows: Sequence[InputRow[ScoreInput]]) -> None:
        """The server refuses a whole request for one bad input, so a refused batch is halved until it is alone."""
        try:
            answer = self.client.score(self.model, [i for row in rows for i in row.inputs.values()], **self.options)
        except (InvalidInput, TooLarge) as error:
            if isinstance(error, InvalidInput) and not (error.param or "").startswith("inputs"):
                raise
            if len(rows) > 1:
                self.score(rows[: len(rows) // 2])
                self.score(rows[len(rows) // 2 :])
            else:
                rows[0].error = f"{rows[0].place}: {_reason(error)}"
            return
        scores = iter(answer.scores)
        for row in rows:
            row.scores = {name: next(scores) for name in row.inputs}
            row.inputs.clear()  # they may be copies of a long text, and writing it takes several more
        self.prompts_cut += answer.usage.prompts_cut
        self.responses_cut += answer.usage.responses_cut
        self.escaped += answer.usage.escaped
        self.unwritten += answer.usage.unwritten


def score_rows(
    client: RewardClient,
    rows: InputFile[ScoreInput],
    model: str,
    output: Path | None,
    is_csv: bool,
    batch_size: int,
    **options: Unpack[ScoreOptions],
) -> None:
    # No inputs: this pins the version and checks the options before an earlier output is overwritten.
    options["keep_alive_seconds"] = _KEEP_ALIVE_SECONDS
    run = _Run(client, client.score(model, [], **options).model or model, options)
    failed, first_error = 0, None
    with open_output(output) as stream, progress_bar("Scoring", output) as progress:
        writer = Writer(stream, rows, is_csv)
        task, remaining = progress.add_task("", total=rows.count), iter(rows)
        while batch := list(islice(remaining, batch_size)):
            run.score([row for row in batch if row.error is None])
            writer.write(batch)
            errors = [row.error for row in batch if row.error is not None]
            failed, first_error = failed + len(errors), first_error or next(iter(errors), None)
            progress.advance(task, len(batch))
    for remark in _remarks(rows, writer, run, scored=rows.count - failed):
        err.print(plain(remark), soft_wrap=True)
    if failed:
        raise DataError(
            f"{failed:,} of {rows.count:,} rows have no score; `{writer.names['error']}` says why. {first_error}"
        )


def _reason(error: InvalidInput | TooLarge) -> str:
    reason = _INPUT_PREFIX.sub("", error.message)
    if error.code == "input_too_long":
        return f"{reason.partition('. ')[0]}. Shorten it, or add --truncate."
    return reason


def _remarks(rows: InputFile[ScoreInput], writer: Writer, run: _Run, *, scored: int) -> list[str]:
    remarks = [*rows.notes, f"Scored {scored:,} of {rows.count:,} rows with {run.model}."]
    if run.prompts_cut or run.responses_cut:
        remarks.append(f"Cut to fit: {run.prompts_cut:,} at the start, {run.responses_cut:,} at the response's end.")
    if run.escaped:
        remarks.append(f"{run.escaped:,} texts spell out a token of the chat template, which was read as plain text.")
    if run.unwritten:
        remarks.append(f"{run.unwritten:,} texts hold tools or reasoning that the model's chat template leaves out.")
    renamed = [(name, writer.names[name]) for name in rows.score_columns if writer.names[name] != name]
    return remarks + [f"The file has a column `{name}` already, so the new one is `{new}`." for name, new in renamed]
