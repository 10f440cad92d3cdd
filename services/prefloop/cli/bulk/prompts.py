"""The prompt in a file's record, found as scoring finds it."""

from prefloop.cli.bulk.reading import Given, Purpose, find_parts, find_template, require_text
from prefloop.data.records import BadRow, Record
from prefloop.data.shapes.turns import as_messages, read_reply, split_replies
from prefloop.spec.rows import Prompt, PromptRow

PROMPT_SOURCE = "prompt_column"
"""In a row's `meta`: the column that its prompt came from."""


def _prompt(record: Record, given: Given, notes: dict[str, None]) -> dict[str, PromptRow]:
    columns = find_parts(record, given)
    fields = {part: record[column] for part, column in columns.items()}
    is_named = "prompt" in dict(given)
    order = ("prompt", "messages", "text") if is_named else ("messages", "prompt", "text")
    source = next((part for part in order if part in fields), None)
    is_pair = "chosen" in fields and "rejected" in fields and not is_named
    if source is None and not is_pair:
        raise BadRow("no_prompt", "It has no prompt. Name its column with --columns prompt=NAME.")
    if source is not None:
        fields["prompt"] = fields[source]
    replies: list[Prompt] = [read_reply(fields[part], part) for part in ("chosen", "rejected")] if is_pair else [""]
    prompt, _ = split_replies(fields, replies, {})
    while isinstance(prompt, list) and prompt and prompt[-1].role == "assistant":
        prompt = prompt[:-1]
        notes["Where a conversation ends with the assistant's reply, the new one takes its place."] = None
    if not any(turn.role != "system" and turn.content.strip() for turn in as_messages(prompt)):
        raise BadRow("no_prompt", "Its prompt is empty.")
    template = find_template(record, columns, given, notes)
    row = PromptRow(prompt=prompt, meta={PROMPT_SOURCE: columns.get(source or "")}, **dict(template))
    return {"response": require_text(row)}


GENERATING = Purpose(_prompt, text_column="prompt", nothing="No row has a prompt.")
