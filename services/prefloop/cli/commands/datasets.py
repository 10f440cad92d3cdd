"""`prefloop datasets`"""

from typing import Annotated, Any

import typer

from prefloop.cli.flags.intake import File, intake_options, with_intake_flags
from prefloop.cli.output import JsonFlag, print_json, print_list
from prefloop.cli.remote import Limit, Yes, confirm_deletion, connect
from prefloop.cli.reports.audit import print_audit, scoring_progress
from prefloop.cli.reports.dataset import print_report
from prefloop.cli.reports.submission import report_upload
from prefloop.spec.records import Dataset
from prefloop.terminal import plain

app = typer.Typer(help="Datasets on the server.", no_args_is_help=True)

DatasetId = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's id.")]


@app.command("list")
def list_datasets(limit: Limit = 50, as_json: JsonFlag = False) -> None:
    """List datasets, newest first."""
    with connect() as client:
        datasets = client.list_datasets(limit=limit or None)
    columns = ("Dataset", "Name", "Kind", "Rows", "Skipped", "Created")
    rows = ((one.id, one.name, one.kind, one.rows, one.skipped, one.created_at) for one in datasets)
    print_list(datasets, columns, rows, empty="No datasets. `prefloop datasets upload FILE` adds one.", as_json=as_json)


@app.command()
def show(dataset_id: DatasetId, as_json: JsonFlag = False) -> None:
    """Show a dataset's report."""
    with connect() as client:
        (print_json if as_json else _print_dataset)(client.get_dataset(dataset_id))


@app.command()
@with_intake_flags
def upload(
    file: File,
    name: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Upload a file, and show its id and report."""
    options = intake_options(flags).model_dump(exclude_defaults=True)
    with connect() as client:
        (print_json if as_json else _print_dataset)(client.upload(file, name=name, **options))


@app.command()
@with_intake_flags
def audit(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's id, or a file of pairs or thumbs.")],
    model: Annotated[str, typer.Option(help="A published reward model.")],
    limit: Limit = 20,
    as_json: JsonFlag = False,
    **flags: Any,
) -> None:
    """List the labels that a reward model contradicts most firmly, which are the likeliest to be wrong."""
    options = intake_options(flags).model_dump(exclude_defaults=True)
    with connect() as client, scoring_progress() as advance:
        found = client.audit(dataset, model, limit=limit or None, on_page=advance, on_upload=report_upload, **options)
    (print_json if as_json else print_audit)(found)


@app.command()
def delete(dataset_id: DatasetId, yes: Yes = False) -> None:
    """Delete a dataset that no queued or running job needs."""
    with connect() as client:
        dataset = client.get_dataset(dataset_id)
        confirm_deletion(f"{dataset.id} ({plain(dataset.name)})", yes)
        client.delete_dataset(dataset)


def _print_dataset(dataset: Dataset) -> None:
    print(f"{dataset.id}  {plain(dataset.name)}", flush=True)
    print_report(dataset)
