"""The flags of the commands that take a file through the reward server, row by row."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from prefloop.errors import InvalidInput

_READING = "Reading"

Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write here instead of to stdout.")]
OutputFormat = Annotated[
    Literal["jsonl", "csv"] | None, typer.Option("--format", help="Default: csv for a .csv output, else jsonl.")
]
Columns = Annotated[
    str, typer.Option(help="Which column is which: prompt=question,response=answer.", rich_help_panel=_READING)
]
InputFormat = Annotated[str | None, typer.Option(help="The file's format.", rich_help_panel=_READING)]
Encoding = Annotated[str | None, typer.Option(help="The file's text encoding.", rich_help_panel=_READING)]
Delimiter = Annotated[str | None, typer.Option(help="What parts a table's cells.", rich_help_panel=_READING)]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet.", rich_help_panel=_READING)]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="The first row is data; columns count from 1.", rich_help_panel=_READING)
]


def check_output(file: Path, output: Path | None, output_format: str | None, as_json: bool) -> bool:
    """Whether CSV is to be written."""
    if output is not None and output.exists() and file.exists() and output.samefile(file):
        raise InvalidInput("--output names the file that is being read. Choose another name.")
    if as_json and output_format == "csv":
        raise InvalidInput("--json and --format csv disagree. Give one of them.")
    return output_format == "csv" or (
        output_format is None and not as_json and output is not None and output.suffix.lower() == ".csv"
    )
