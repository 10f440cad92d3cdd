"""`prefloop data`: what the intake makes of a file, without a server."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prefloop.cli.flags.intake import File, flag_name, intake_options, with_intake_flags
from prefloop.cli.reports.dataset import one_line, print_report, skipped_lines
from prefloop.errors import DataError
from prefloop.spec.intake import IntakeOptions
from prefloop.terminal import plain_json

if TYPE_CHECKING:
    from prefloop.storage.datasets import StoredDataset

app = typer.Typer(help="Check and convert data files. No server is needed.", no_args_is_help=True)


@app.command()
@with_intake_flags
def inspect(
    file: File, as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False, **flags: Any
) -> None:
    """Report what a file holds, and what would be left out."""
    with _ingested(file, flags) as dataset:
        if as_json:
            typer.echo(plain_json(dataset.report.model_dump_json(indent=2)).encode())
        else:
            print_report(dataset.report)


@app.command()
@with_intake_flags
def convert(
    file: File,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    unpair: Annotated[bool, typer.Option("--unpair", help="Turn pairs into labels, as KTO does.")] = False,
    **flags: Any,
) -> None:
    """Write a file's canonical rows to stdout as JSON Lines. What was left out is said on stderr."""
    with _ingested(file, flags) as dataset:
        remarks = [f"Skipped {line}" for line in skipped_lines(dataset.report)] + dataset.report.notes
        if unpair:
            from prefloop.data.unpair import unpair as unpair_rows

            dataset = unpair_rows(dataset, dataset.folder.with_name("unpaired"))
            remarks += dataset.report.notes
        for remark in remarks:
            typer.echo(one_line(remark), err=True)
        with dataset.rows_file.open("rb") as rows:
            sys.stdout.buffer.writelines(plain_json(row.decode()).encode() for row in rows)
        sys.stdout.buffer.flush()


@contextmanager
def _ingested(file: Path, flags: dict[str, Any]) -> Iterator["StoredDataset"]:
    from prefloop.data.intake import ingest_file

    with tempfile.TemporaryDirectory(prefix="prefloop-") as scratch:
        try:
            dataset = ingest_file(file, Path(scratch, "dataset"), intake_options(flags))
        except DataError as error:
            if error.param not in IntakeOptions.model_fields:
                raise
            raise DataError(f"{error.message} The flag is {flag_name(error.param)}.", param=error.param) from None
        yield dataset
