"""The argument and the flags of every command that reads a data file."""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from prefloop.spec.base import validate
from prefloop.spec.intake import IntakeOptions

File = Annotated[Path, typer.Argument(help="JSON Lines, JSON, CSV, TSV, Parquet, xlsx or text, plain or gzipped.")]
Command = TypeVar("Command", bound=Callable[..., None])


def flag_name(option: str) -> str:
    return ("--no-" if IntakeOptions.model_fields[option].default is True else "--") + option.replace("_", "-")


def _help(option: str) -> str:
    if option == "header":
        return "The table's first row is data. Its columns are numbered from 1: `--columns prompt=1,completion=2`."
    return " ".join(str(IntakeOptions.model_fields[option].description).split())


def with_intake_flags(command: Command) -> Command:
    """Give a command that takes `**flags` one flag for each intake option, so that the two cannot drift apart."""
    own = [one for one in signature(command).parameters.values() if one.kind != Parameter.VAR_KEYWORD]
    flags = {
        name: Annotated[
            bool | None if field.annotation is bool else str | None,
            typer.Option(flag_name(name), help=_help(name), rich_help_panel="Reading"),
        ]
        for name, field in IntakeOptions.model_fields.items()
    }
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag) for name, flag in flags.items()]
    vars(command)["__signature__"] = signature(command).replace(parameters=own + added)
    command.__annotations__ |= flags
    return command


def intake_options(flags: dict[str, Any]) -> IntakeOptions:
    """A switch turns off what is on by default."""
    given = {name: value for name, value in flags.items() if value not in (None, False)}
    return validate(IntakeOptions, {name: False if value is True else value for name, value in given.items()})
