"""`prefloop rewards`"""

from pathlib import Path
from typing import Annotated

import typer

from prefloop.cli.output import JsonFlag, err, print_json

app = typer.Typer(help="Check a spec's rewards before training on them.", no_args_is_help=True)


@app.command("test")
def try_out(
    spec: Annotated[Path, typer.Argument(help="A YAML or JSON file. Paths in it are relative to its folder.")],
    rows: Annotated[int, typer.Option(min=1, max=1000, help="How many prompts, from the start of the data.")] = 3,
    reply: Annotated[list[str] | None, typer.Option(help="A reply to try on every row. May be repeated.")] = None,
    replies: Annotated[
        Path | None,
        typer.Option(help="A file of replies: one a line, or a `response` column and any prompts."),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(min=0, max=256, help="Replies to sample for each row. Default: 4 if there are no others."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same samples.")] = 0,
    data: Annotated[Path | None, typer.Option(help="Take the rows from this file, in place of the spec's.")] = None,
    model: Annotated[str | None, typer.Option(help="Sample and tokenize with this, in place of `model.base`.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="The longest wait for a reward.")] = 60,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on any finding, too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a few replies with a spec's rewards and judge, and try cheap tricks on them.

    Python code that the spec names runs on this machine, as you. It needs no PREFLOOP_ALLOW_REWARD_CODE.
    """
    from prefloop.cli.bulk.replies import read_replies
    from prefloop.cli.reports.trial import print_trial
    from prefloop.trial import try_rewards

    given = [*(reply or ()), *(read_replies(replies) if replies else ())]
    with err.status("Trying the rewards"):
        trial = try_rewards(
            spec, rows=rows, replies=given, data=data, sample=sample, seed=seed, model=model, wait_seconds=wait
        )
    (print_json if as_json else print_trial)(trial)
    if trial.failed:
        err.print(f"Error: {', '.join(each.field for each in trial.rewards if each.error)} failed to run.", style="red")
    if trial.failed or (strict and trial.has_findings):
        raise typer.Exit(1)
