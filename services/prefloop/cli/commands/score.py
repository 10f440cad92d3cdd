"""`prefloop score`"""

from typing import Annotated

import typer

from prefloop.cli.flags import file as file_flags
from prefloop.cli.flags.intake import File, intake_options
from prefloop.cli.remote import connect_rewards


def score(
    model: Annotated[str, typer.Argument(help="A published model, a hub id, or a folder that the server may read.")],
    file: File,
    output: file_flags.Output = None,
    output_format: file_flags.OutputFormat = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    label: Annotated[str | None, typer.Option(help="A classifier's output, by name.")] = None,
    normalize: Annotated[bool, typer.Option("--normalize", help="Apply the stored mean and deviation.")] = False,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut rows that are too long for the model.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in each request.")] = 64,
    columns: file_flags.Columns = "",
    input_format: file_flags.InputFormat = None,
    encoding: file_flags.Encoding = None,
    delimiter: file_flags.Delimiter = None,
    sheet: file_flags.Sheet = None,
    no_header: file_flags.NoHeader = False,
) -> None:
    """Score every row of a file with the reward server, and write the rows out with their scores.

    A row that cannot be scored is written with the reason, and the command then ends with an error.
    """
    from prefloop.cli.bulk.reading import SCORING, open_rows
    from prefloop.cli.bulk.scoring import score_rows

    is_csv = file_flags.check_output(file, output, output_format, as_json)
    reading = intake_options(
        {"format": input_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet, "header": no_header}
    )
    with open_rows(file, columns, reading, SCORING) as rows, connect_rewards(retries=5) as client:
        score_rows(client, rows, model, output, is_csv, batch_size, label=label, normalize=normalize, truncate=truncate)
