"""The commands of `prefloop models` that move aliases."""

from typing import Annotated

import typer

from prefloop.cli.output import JsonFlag, print_json, print_list
from prefloop.cli.remote import Yes, confirm_deletion, connect
from prefloop.spec.aliases import Alias

BareName = Annotated[str, typer.Argument(metavar="NAME", help="The model's name, without a version.")]
AliasName = Annotated[str, typer.Argument(metavar="ALIAS", help="Such as `prod`.")]
Reason = Annotated[str | None, typer.Option(help="Kept in the alias's history.")]


def alias(
    model: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="Or `name@alias`, for the version that it has.")],
    alias: AliasName,
    reason: Reason = None,
    as_json: JsonFlag = False,
) -> None:
    """Point an alias at a version. The reward server follows at once."""
    with connect() as client:
        _print_alias(client.set_alias(model, alias, reason=reason), as_json)


def rollback(name: BareName, alias: AliasName, reason: Reason = None, as_json: JsonFlag = False) -> None:
    """Move an alias back to the version before. Each call goes one further back."""
    with connect() as client:
        _print_alias(client.rollback(name, alias, reason=reason), as_json)


def history(name: BareName, alias: AliasName, as_json: JsonFlag = False) -> None:
    """List an alias's moves with their causes, newest first."""
    with connect() as client:
        moves = client.get_alias(name, alias).history
    rows = ((move.created_at, move.previous, move.version, move.cause, move.job_id, move.reason) for move in moves)
    print_list(moves, ("When", "From", "To", "Cause", "Job", "Reason"), rows, empty="No moves.", as_json=as_json)


def unalias(name: BareName, alias: AliasName, yes: Yes = False) -> None:
    """Remove an alias. Its version and its history stay."""
    with connect() as client:
        confirm_deletion(f"the alias {name}@{alias} of {client.get_alias(name, alias).model}", yes)
        client.remove_alias(name, alias)


def _print_alias(found: Alias, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    previous = found.history[0].previous
    print(f"{found.name}@{found.alias} is {found.model}." + (f" It was {found.name}@{previous}." if previous else ""))
