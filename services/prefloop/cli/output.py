"""Writing to the terminal. Text from datasets, models and servers is shown as text: no markup, no escape codes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prefloop.terminal import plain

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def print_list(
    items: Sequence[object], columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str, as_json: bool
) -> None:
    """`items` as JSON, or their `rows` as a table. In place of a table without rows, `empty` goes to stderr."""
    if as_json:
        print_json(items)
    elif items:
        print_table(columns, rows)
    else:
        err.print(empty)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is what a user copies, and is never cut. A narrow terminal loses a last column of times."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(map(_cell, columns), *cells, strict=True)]
    if out.is_terminal and sum(widths) - 2 > out.width and columns[-1] == "Created":
        columns = columns[:-1]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, column in enumerate(columns):
        table.add_column(_cell(column), no_wrap=index == 0, overflow="fold")
    for row in cells:
        table.add_row(*row[: len(columns)])
    _print_whole(table)


def print_fields(fields: Mapping[str, object]) -> None:
    """Names and values, without those that are empty."""
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for name, value in fields.items():
        if value is not None and value != "":
            table.add_row(_cell(name), _cell(value))
    _print_whole(table)


def _print_whole(table: Table) -> None:
    # In a pipe there is no width to fit, and a wrapped row would defeat grep.
    (out if out.is_terminal else Console(width=10_000, file=out.file)).print(table)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        return Text(value.astimezone().strftime("%Y-%m-%d %H:%M"))
    if isinstance(value, float):
        return Text(f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}")
    return Text("" if value is None else plain(value))
