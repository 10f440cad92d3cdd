"""`prefloop rounds`"""

import typer

app = typer.Typer(help="Rounds.", no_args_is_help=True)
