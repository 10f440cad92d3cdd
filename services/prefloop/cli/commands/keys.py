"""`prefloop keys`"""

from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.output import JsonFlag, err, print_json
from prefloop.keys import create_keys
from prefloop.serving.settings import ServerSettings


def keys(
    home: Annotated[Path | None, typer.Option(help="The home that the services use. Default: PREFLOOP_HOME.")] = None,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the generated keys with new ones.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no key, so that none reaches a log.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the access keys, generating them the first time."""
    overrides = {"home": home} if home else {}
    path = ServerSettings(**overrides).keys_path  # type: ignore[arg-type]
    changes = rotate or not path.exists()
    create_keys(path, replace=rotate)
    if changes:
        err.print(f"New keys are in {path}. Services that are running take them up when restarted.", soft_wrap=True)
    if quiet:
        return
    settings = ServerSettings(**overrides)  # type: ignore[arg-type]  # a variable that is set wins over the file
    secrets = {name: getattr(settings, name) for name in ("api_key", "read_key", "score_key", "rate_key")}
    shown = {name: secret.get_secret_value() for name, secret in secrets.items() if secret}
    if as_json:
        print_json(shown)
    else:
        print("\n".join(f"PREFLOOP_{name.upper()}={key}" for name, key in shown.items()))
