"""`prefloop score`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from prefloop.cli.commands.intake_flags import File, intake_options
from prefloop.errors import InvalidInput

_READING = "Reading"


def score(
    model: Annotated[str, typer.Argument(help="A published model, a hub id, or a folder that the server may read.")],
    file: File,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write here instead of to stdout.")] = None,
    output_format: Annotated[
        Literal["jsonl", "csv"] | None, typer.Option("--format", help="Default: csv for a .csv output, else jsonl.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    label: Annotated[str | None, typer.Option(help="A classifier's output, by name.")] = None,
    normalize: Annotated[bool, typer.Option("--normalize", help="Apply the stored mean and deviation.")] = False,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut rows that are too long for the model.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in each request.")] = 64,
    columns: Annotated[
        str, typer.Option(help="Which column is which: prompt=question,response=answer.", rich_help_panel=_READING)
    ] = "",
    input_format: Annotated[str | None, typer.Option(help="The file's format.", rich_help_panel=_READING)] = None,
    encoding: Annotated[str | None, typer.Option(help="The file's text encoding.", rich_help_panel=_READING)] = None,
    delimiter: Annotated[str | None, typer.Option(help="What parts a table's cells.", rich_help_panel=_READING)] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet.", rich_help_panel=_READING)] = None,
    no_header: Annotated[
        bool,
        typer.Option("--no-header", help="The first row is data; columns count from 1.", rich_help_panel=_READING),
    ] = False,
) -> None:
    """Score every row of a file with the reward server, and write the rows out with their scores.

    A row that cannot be scored is written with the reason, and the command then ends with an error.
    """
    from prefloop.cli.bulk.reading import open_rows
    from prefloop.cli.bulk.scoring import score_rows

    if output is not None and output.exists() and file.exists() and output.samefile(file):
        raise InvalidInput("--output names the file that is being read. Choose another name.")
    if as_json and output_format == "csv":
        raise InvalidInput("--json and --format csv disagree. Give one of them.")
    is_csv = output_format == "csv" or (
        output_format is None and not as_json and output is not None and output.suffix.lower() == ".csv"
    )
    reading = intake_options(
        {"format": input_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet, "header": no_header}
    )
    with open_rows(file, columns, reading) as rows:
        score_rows(rows, model, output, is_csv, batch_size, label=label, normalize=normalize, truncate=truncate)
