"""`prefloop feedback`"""

import json
import sys
from typing import Annotated, Any

import typer

from prefloop.cli.output import JsonFlag, print_json, print_list
from prefloop.cli.remote import Limit, Yes, confirm_deletion, connect
from prefloop.cli.reports.excerpts import excerpt, last_turn
from prefloop.errors import InvalidInput, NotFound
from prefloop.spec.feedback import Collection, FeedbackRow
from prefloop.terminal import plain

app = typer.Typer(help="Pairs and thumbs that are posted one by one.", no_args_is_help=True)

CollectionName = Annotated[str, typer.Argument(metavar="COLLECTION", help="The collection's name.")]

_SHOWN_CHARACTERS = 50


@app.command()
def add(
    collection: CollectionName,
    row: Annotated[
        str | None, typer.Argument(help="The row as JSON, or - to read that from stdin. Flags add to it.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="What was asked.")] = None,
    chosen: Annotated[str | None, typer.Option(help="A pair's better reply.")] = None,
    rejected: Annotated[str | None, typer.Option(help="A pair's worse reply.")] = None,
    completion: Annotated[str | None, typer.Option(help="The reply that a thumb is for.")] = None,
    label: Annotated[str | None, typer.Option(help="The thumb: up or down.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="Any unique text. Repeating it adds nothing.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Post a pair or a thumb, and print its id. The first one makes the collection."""
    flags = {"prompt": prompt, "chosen": chosen, "rejected": rejected, "completion": completion, "label": label}
    fields = _read_row(row) | {name: value for name, value in flags.items() if value is not None}
    with connect() as client:
        added = client.add_feedback(collection, fields, idempotency_key=idempotency_key)
    print_json(added) if as_json else print(plain(added.id))


@app.command("list")
def list_collections(limit: Limit = 50, as_json: JsonFlag = False) -> None:
    """List the collections, with their counts."""
    with connect() as client:
        found = client.list_collections(limit=limit or None)
    columns = ("Collection", "Kind", "Rows", "Up", "Down", "Updated")
    cells = ((one.name, one.kind, one.rows, *_thumbs(one), one.updated_at) for one in found)
    print_list(found, columns, cells, empty="No feedback. `prefloop feedback add` posts some.", as_json=as_json)


@app.command()
def rows(
    collection: CollectionName,
    line: Annotated[int | None, typer.Option(min=1, help="Only the row with this line in a snapshot.")] = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List a collection's rows, oldest first. --json gives their whole text."""
    with connect() as client:
        found = client.feedback_rows(collection, line=line, limit=limit or None)
    replies = ("Chosen", "Rejected") if found and found[0].label is None else ("Completion", "Label")
    columns = ("Row", "Line", "Prompt", *replies, "Created")
    print_list(found, columns, map(_cells, found), empty="No rows.", as_json=as_json)


@app.command()
def remove(
    collection: CollectionName,
    row: Annotated[str, typer.Argument(help="The row's id, or its line in a snapshot.")],
    yes: Yes = False,
) -> None:
    """Take a row back. Later snapshots lack it, and earlier ones keep it."""
    with connect() as client:
        if row.isascii() and row.isdecimal() and len(row) < 16:
            if not (found := client.feedback_rows(collection, line=int(row))):
                raise NotFound(f"{collection} has no line {row}, or it was taken back. See `prefloop feedback rows`.")
            row = found[0].id
        confirm_deletion(plain(f"{row} from {collection}"), yes)
        client.remove_feedback(collection, row)


@app.command()
def delete(collection: CollectionName, yes: Yes = False) -> None:
    """Delete a collection with all its rows. Its snapshots stay."""
    confirm_deletion(f"the collection {plain(collection)} with all its rows", yes)
    with connect() as client:
        client.delete_collection(collection)


def _read_row(text: str | None) -> dict[str, Any]:
    remedy = 'Write one row like {"prompt": "Hi", "completion": "Hello!", "label": true}.'
    try:
        row = {} if text is None else json.loads(sys.stdin.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The row is not JSON ({error}). {remedy}") from None
    if not isinstance(row, dict):
        raise InvalidInput(f"The row is not a JSON object. {remedy}")
    return row


def _thumbs(collection: Collection) -> tuple[int | None, int | None]:
    balance = collection.class_balance
    return (balance.desirable, balance.undesirable) if balance else (None, None)


def _cells(row: FeedbackRow) -> tuple[object, ...]:
    parts = (row.prompt, row.chosen, row.rejected, row.completion)
    texts = [excerpt(last_turn(part), _SHOWN_CHARACTERS) for part in parts if part is not None]
    thumb = [] if row.label is None else ["up" if row.label else "down"]
    return row.id, row.line, *texts, *thumb, row.created_at
