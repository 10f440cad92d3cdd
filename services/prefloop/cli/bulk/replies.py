"""A file of replies to try rewards on, read as scoring reads it."""

from pathlib import Path

from prefloop.cli.bulk.prompts import GENERATING
from prefloop.cli.bulk.reading import Given, Purpose, find_parts, open_rows, require_text
from prefloop.data.records import BadRow, Record
from prefloop.data.shapes.turns import read_reply
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.rows import reply_text
from prefloop.trial.gathering import GivenReply


def _reply(record: Record, given: Given, notes: dict[str, None]) -> dict[str, GivenReply]:
    columns = find_parts(record, given)
    if (column := columns.get("response") or columns.get("text")) is None:
        raise BadRow("no_reply", "It has no reply. Name that column `response`.")
    reply = require_text(read_reply(record[column], "response"))
    if not columns.keys() & {"prompt", "messages"}:
        return {"reply": reply_text(reply)}
    return {"reply": (GENERATING.read(record, given, notes)["response"].prompt, reply)}


_TRYING = Purpose(_reply, text_column="response", nothing="No row has a reply.")


def read_replies(path: Path) -> list[GivenReply]:
    try:
        with open_rows(path, "", IntakeOptions(), _TRYING) as file:
            rows = list(file)
        if error := next((row.error for row in rows if row.error), None):
            raise DataError(error)
    except DataError as error:
        raise DataError(f"--replies: {error.message}") from None
    return [row.inputs["reply"] for row in rows]
