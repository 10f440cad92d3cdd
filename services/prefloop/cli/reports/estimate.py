"""An estimate, for the terminal."""

from rich.table import Table
from rich.text import Text

from prefloop.cli.output import out
from prefloop.spec.estimate import PHASES, Estimate, size_text
from prefloop.terminal import plain

_BAR_WIDTH = 24
_LABELS = {"optimizer": "Optimizer and gradients", "cache": "Sampling cache"}


def print_estimate(estimate: Estimate) -> None:
    colour = {True: "bold green", False: "bold red", None: "bold"}[estimate.fits]
    out.print(plain(estimate.verdict()), style=colour, soft_wrap=not out.is_terminal)
    out.print(f"\nOn each device, {PHASES[estimate.peak]}", style="bold")
    out.print(_parts(estimate))
    if estimate.steps is not None:
        out.print(f"\nIt trains for {estimate.steps:,} step{'s' * (estimate.steps != 1)}.")
    if estimate.remedies:
        _print_list("To make it fit, the cheapest first", estimate.advice, numbered=True)
    elif estimate.advice:
        out.print()
        for sentence in estimate.advice:
            out.print(_with_code(sentence), soft_wrap=not out.is_terminal)
    if estimate.fits is False and estimate.cards:
        out.print(f"\nAs it is, it fits a card of {estimate.cards[0]} GB or more.")
    _print_list("Assumed", estimate.assumptions, style="dim")


def _parts(estimate: Estimate) -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True, overflow="crop")
    block = "#" if out.options.ascii_only else "█"
    for name, size in estimate.parts:
        if size:
            bar = block * round(_BAR_WIDTH * size / estimate.memory_bytes)
            table.add_row(_LABELS.get(name, name.capitalize()), size_text(size), bar)
    table.add_row("Tensors", size_text(estimate.memory_bytes), style="bold")
    table.add_row("Runtime and fragmentation", size_text(estimate.needed_bytes - estimate.memory_bytes))
    table.add_row("Needed", size_text(estimate.needed_bytes), style="bold")
    return table


def _print_list(title: str, sentences: list[str], *, numbered: bool = False, style: str = "") -> None:
    out.print(f"\n{title}", style="bold")
    table = Table.grid(padding=(0, 0, 0, 1))
    for number, sentence in enumerate(sentences, 1):
        mark = f"  {number}." if numbered else "  -"
        if out.is_terminal:
            table.add_row(mark, _with_code(sentence), style=style)
        else:  # a wrapped line would defeat grep
            out.print(f"{mark} {plain(sentence)}", soft_wrap=True)
    if table.rows:
        out.print(table)


def _with_code(sentence: str) -> Text:
    text = Text(plain(sentence))
    text.highlight_regex(r"`[^`]+`", "cyan")
    return text
