"""The `prefloop` command. Only the subcommand that is asked for is imported, so it starts quickly."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, NamedTuple

import typer

from prefloop.errors import PrefloopError
from prefloop.terminal import plain


class _Command(NamedTuple):
    module: str
    attribute: str
    panel: str
    extra: str = "all"
    """The extra that holds the libraries which the command imports as it runs."""


_COMMANDS = {
    "up": _Command("services", "up", "Run Prefloop"),
    "demo": _Command("demo", "demo", "Run Prefloop"),
    "api": _Command("services", "api", "Run Prefloop", "api"),
    "worker": _Command("services", "worker", "Run Prefloop", "worker"),
    "reward-server": _Command("services", "reward_server", "Run Prefloop", "reward-server"),
    "doctor": _Command("services", "doctor", "Run Prefloop", "worker"),
    "health": _Command("health", "app", "Run Prefloop", "jobs"),
    "migrate": _Command("services", "migrate", "Run Prefloop", "jobs"),
    "storage": _Command("storage", "app", "Run Prefloop", "text"),
    "keys": _Command("keys", "keys", "Run Prefloop"),
    "data": _Command("data", "app", "Train"),
    "datasets": _Command("datasets", "app", "Train"),
    "estimate": _Command("estimate", "estimate", "Train", "text"),
    "rewards": _Command("rewards", "app", "Train", "text,rewards"),
    "submit": _Command("submit", "submit", "Train"),
    "jobs": _Command("jobs", "app", "Train"),
    "workers": _Command("jobs", "workers", "Train"),
    "models": _Command("models", "app", "Use a model", "models"),
    "score": _Command("score", "score", "Use a model"),
    "chat": _Command("chat", "chat", "Use a model"),
    "generate": _Command("generate", "generate", "Use a model", "models"),
    "feedback": _Command("feedback", "app", "Gather feedback"),
    "rounds": _Command("rounds", "app", "Gather feedback"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    name = arguments[0] if arguments else ""
    try:
        _build_app([name] if name in _COMMANDS else list(_COMMANDS))(list(arguments), prog_name="prefloop")
    except Exception as error:
        message = _explain(error, name)
        if message is None:
            raise
        from prefloop.cli.output import err

        err.print(f"Error: {plain(message)}", style="red", soft_wrap=True)
        sys.exit(1)


def _build_app(names: list[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in names:
        command = _COMMANDS[name]
        target = getattr(import_module(f"prefloop.cli.commands.{command.module}"), command.attribute)
        if isinstance(target, typer.Typer):
            app.add_typer(target, name=name, rich_help_panel=command.panel)
        else:
            app.command(name, rich_help_panel=command.panel)(target)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("prefloop"))
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn preference data into reward models and tuned language models."""


def _explain(error: Exception, name: str) -> str | None:
    """The sentence for a failure that the user can mend. None for a bug, which keeps its traceback."""
    from pydantic import ValidationError

    from prefloop.spec.base import describe_errors

    if isinstance(error, PrefloopError):
        return error.message
    if isinstance(error, ModuleNotFoundError) and name in _COMMANDS and not str(error.name).startswith("prefloop"):
        return (
            f"`prefloop {name}` needs {error.name or 'a library'}, which is not installed. "
            f'In a checkout of Prefloop, run: pip install ".[{_COMMANDS[name].extra}]"'
        )
    if isinstance(error, ValidationError) and error.title.endswith("Settings"):
        problems = [
            {**problem, "loc": [f"PREFLOOP_{field}".upper() for field in problem["loc"][:1]]}
            for problem in error.errors()
        ]
        return describe_errors(problems)[0]
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return None
