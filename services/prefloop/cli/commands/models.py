"""`prefloop models`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.commands import aliases
from prefloop.cli.commands.local import export
from prefloop.cli.output import JsonFlag, out, print_fields, print_json, print_list
from prefloop.cli.remote import Limit, Yes, confirm_deletion, connect
from prefloop.errors import PrefloopError
from prefloop.spec.model import ModelKind
from prefloop.spec.records import ModelVersion
from prefloop.terminal import plain

app = typer.Typer(help="Published models.", no_args_is_help=True)

ModelReference = Annotated[str, typer.Argument(metavar="MODEL", help="`name`, `name@version` or `name@alias`.")]


@app.command("list")
def list_models(
    kind: Annotated[ModelKind | None, typer.Option(help="Only models of this kind.")] = None,
    limit: Limit = 0,
    as_json: JsonFlag = False,
) -> None:
    """List every published version."""
    with connect() as client:
        versions = client.list_models(kind=kind, limit=limit or None)
    columns = ("Model", "Aliases", "Kind", "Base", "Result", "Created")
    rows = (
        (one.id, ", ".join(one.aliases), one.kind, one.lineage.base, _result(one), one.created_at) for one in versions
    )
    print_list(
        versions, columns, rows, empty="No models. A training job publishes one when it succeeds.", as_json=as_json
    )


@app.command()
def show(model: ModelReference, as_json: JsonFlag = False) -> None:
    """Show a model's versions, with their metrics and lineage."""
    with connect() as client:
        found = client.get_model(model)
    if as_json:
        print_json(found)
        return
    for index, version in enumerate(found.versions):
        out.print(end="\n" if index else "")
        print_fields(_fields(version))


for command in (aliases.alias, aliases.rollback, aliases.history, aliases.unalias, export):
    app.command()(command)


@app.command()
def download(
    model: ModelReference,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    stored: Annotated[bool, typer.Option("--stored", help="The files as stored, which may need Prefloop.")] = False,
) -> None:
    """Save a version for stock transformers, or an adapter for peft. `export` merges an adapter."""
    with connect() as client:
        print(plain(client.download_model(model, folder, stored=stored)))


@app.command()
def push(
    model: ModelReference,
    repo: Annotated[str | None, typer.Argument(help="owner/name. Default: try the last push again.")] = None,
    public: Annotated[bool, typer.Option("--public", help="The repository is, or is to be, a public one.")] = False,
    merged: Annotated[bool, typer.Option("--merged", help="Push full weights in place of an adapter.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the push, and fail if it does.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Have a worker push a version to the Hugging Face Hub, with its own HF_TOKEN. It replaces all files there."""
    with connect() as client:
        version = client.push(model, repo, private=not public, merged=merged)
        while wait and version.hub_push and version.hub_push.status in ("queued", "running"):
            time.sleep(1)
            version = client.get_version(version.id)
    if version.hub_push and version.hub_push.error:
        raise PrefloopError(f"{version.id} was not pushed. {version.hub_push.error}")
    if as_json:
        print_json(version)
    else:
        print_fields({"Model": version.id, "Hub": _fields(version)["Hub"]})


@app.command()
def delete(model: ModelReference, yes: Yes = False) -> None:
    """Delete one version, or every version of a name."""
    with connect() as client:
        confirm_deletion(", ".join(version.id for version in client.get_model(model).versions), yes)
        client.delete_model(model)


def _result(version: ModelVersion) -> str | None:
    return f"{version.headline.label} {version.headline.value:.3g}" if version.headline else None


def _fields(version: ModelVersion) -> dict[str, object]:
    lineage, hub = version.lineage, version.hub_push
    return {
        "Model": version.id,
        "Aliases": ", ".join(version.aliases),
        "Kind": f"{version.kind} ({version.weights})",
        "Base": lineage.base,
        "Revision": lineage.base_revision,
        "Job": f"{lineage.job_id}, step {lineage.step}",
        "Datasets": ", ".join(lineage.datasets),
        "Feedback": ", ".join(f"{name} as {snapshot}" for name, snapshot in lineage.feedback.items()),
        "Rewards": ", ".join(lineage.reward_models),
        "Hub": hub and (hub.url or f"{hub.repo}: {hub.status}. {hub.error or ''}"),
        "Created": version.created_at,
        **version.metrics,
    }
