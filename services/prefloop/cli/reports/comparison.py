"""A comparison of jobs, for the terminal."""

from collections.abc import Mapping, Sequence

from prefloop.cli.output import out, print_table
from prefloop.client.comparison import Comparison
from prefloop.client.grid import short_value
from prefloop.terminal import plain

_ABSENT = "-"


def print_comparison(comparison: Comparison) -> None:
    jobs = comparison.jobs
    labels = [f"#{number}{' best' * (job.id == comparison.best)}" for number, job in enumerate(jobs, 1)]
    print_table(
        ("Job", "", "Status", "Model"),
        ((job.id, label, job.status, job.result and job.result.model) for label, job in zip(labels, jobs, strict=True)),
    )
    differences = {
        path: [_ABSENT if value is None else " ".join(short_value(value).split()) for value in values]
        for path, values in comparison.differences.items()
        if path != "name"
    }
    figures = {name: [_ABSENT if one is None else one for one in each] for name, each in comparison.figures.items()}
    _print_grid(labels, differences)
    _print_grid(labels, figures)
    out.print()
    for label, job in zip(labels, jobs, strict=True):
        if outcome := job.error or (job.result and job.result.promotion):
            out.print(plain(f"{label}: {outcome.message}"), style="red" if job.error else None, soft_wrap=True)
    if comparison.best:
        out.print(f"The best by `{comparison.ranked_by}` is {comparison.best}.", style="bold", soft_wrap=True)
    for note in comparison.notes:
        out.print(plain(note), style="yellow", soft_wrap=True)


def _print_grid(labels: list[str], values: Mapping[str, Sequence[object]]) -> None:
    """Whichever are more, the jobs or the fields, run down the page."""
    if not values:
        return
    out.print()
    if len(labels) < len(values):
        print_table(("", *labels), ((name, *each) for name, each in values.items()))
    else:
        print_table(("", *values), zip(labels, *values.values(), strict=True))
