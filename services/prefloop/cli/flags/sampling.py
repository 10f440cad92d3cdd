"""The flags that `prefloop chat` and `prefloop generate` share."""

from typing import Annotated, Any

import typer

from prefloop.errors import InvalidInput
from prefloop.spec.chat import MAX_REPLIES

Policy = Annotated[str, typer.Argument(metavar="MODEL", help="A published policy: NAME, NAME@VERSION or NAME@ALIAS.")]
Temperature = Annotated[float, typer.Option(min=0, help="The sampling temperature. 0 takes the likeliest token.")]
System = Annotated[str | None, typer.Option(help="A system prompt. Default: the one used in training.")]
TopP = Annotated[
    float | None, typer.Option(min=0, max=1, help="Sample among the tokens that have this much of the probability.")
]
Stop = Annotated[list[str] | None, typer.Option(help="End a reply before this text. May be repeated.")]
BestOf = Annotated[
    int | None, typer.Option(min=1, max=MAX_REPLIES, help="Sample this many replies, and keep those --reward prefers.")
]
Reward = Annotated[str | None, typer.Option(help="The reward model for --best-of.")]
Label = Annotated[str | None, typer.Option(help="Its output, by name, if it is a classifier.")]


def best_of_option(count: int | None, reward: str | None, label: str | None) -> dict[str, Any] | None:
    if count is None and reward is None and label is None:
        return None
    if count is None or reward is None:
        raise InvalidInput("--best-of and --reward go together, as in --best-of 4 --reward helpful-rm.")
    return {"n": count, "reward": reward, "label": label}
