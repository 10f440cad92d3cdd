"""`prefloop feedback`"""

import typer

app = typer.Typer(help="Feedback.", no_args_is_help=True)
