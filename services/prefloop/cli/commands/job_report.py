"""`prefloop jobs report`"""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from prefloop.cli.output import JsonFlag, out, print_fields, print_json
from prefloop.cli.remote import connect
from prefloop.client import Client
from prefloop.errors import Conflict
from prefloop.spec.records import COMPARISON_CAVEATS, Job
from prefloop.terminal import plain

_RATES = {
    "win_rate": "Win rate",
    "controlled_win_rate": "At equal length",
    "accuracy": "Accuracy",
    "baseline_accuracy": "Baseline's",
    "accuracy_gain": "Gain",
}

Row = dict[str, Any]


def report(
    job_id: Annotated[str, typer.Argument(metavar="JOB", help="An evaluation with a `baseline`, or a gated job.")],
    limit: Annotated[int, typer.Option(min=0, help="The most regressions to show of each dataset.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Show how a model compares with its baseline, and its largest regressions side by side."""
    with connect() as client:
        job = client.get_job(job_id)
        model, baseline, metrics = _comparison(job)
        warnings = [each.message for each in client.list_warnings(job) if each.code in COMPARISON_CAVEATS]
        regressions = {name: rows[:limit] for name, rows in _regressions(client, job, metrics).items()}
    if as_json:
        names = {"model": model, "baseline": baseline}
        print_json(names | {"metrics": metrics, "warnings": warnings, "regressions": regressions})
        return
    counts = (
        f"{metrics['improvements']:,.0f} better and {metrics['regressions']:,.0f} worse of {metrics['compared']:,.0f}"
    )
    rates = {label: _rate(metrics, name) for name, label in _RATES.items() if name in metrics}
    gate = job.result.promotion.message if job.result and job.result.promotion else None
    print_fields({"Model": model, "Baseline": baseline, **rates, "Rows": counts, "Gate": gate})
    for warning in warnings:
        out.print(f"Warning: {plain(warning)}", style="yellow")
    for name, rows in regressions.items():
        for row in rows:
            out.print(f"\nRegression at row {row['source_row']} of {row.get('source', name)}", style="bold")
            out.print(plain(row["prompt"]))
            out.print(_side_by_side(row, model, baseline))


def _comparison(job: Job) -> tuple[str, str, dict[str, float]]:
    if (result := job.result) is None:
        raise Conflict(f"{job.id} is {job.status}, and has no result yet.")
    if job.compared and job.compared.baseline and (metrics := (result.promotion or result).metrics):
        return job.compared.model, job.compared.baseline, metrics
    why = result.promotion.message if result.promotion else "Submit an `evaluate` job with a `baseline`."
    raise Conflict(f"{job.id} compared no two models. {why}")


def _regressions(client: Client, job: Job, metrics: Mapping[str, float]) -> dict[str, list[Row]]:
    """By dataset. A job that was trained further has a table for each version, and the newest step's counts."""
    tables = {}
    for artifact in sorted(client.list_artifacts(job), key=lambda artifact: artifact.step):
        kind, _, name = artifact.name.rpartition("-step-")[0].partition("-")
        if kind == "regressions" and metrics.get(f"{name}/regressions", metrics["regressions"]):
            table = json.loads(client.read_artifact(job, artifact.name))
            tables[name] = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    return tables


def _rate(metrics: Mapping[str, float], name: str) -> str:
    low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
    return f"{metrics[name]:.1%}" + ("" if low is None else f" ({low:.1%} to {high:.1%})")


def _side_by_side(row: Row, model: str, baseline: str) -> Table:
    def scores(name: str) -> str:
        return f"{baseline}: {row[f'baseline_{name}']:.3g}, {model}: {row[name]:.3g}"

    if "reply" in row:
        sides = {"baseline_": baseline, "": model}
        titles = [name + (f": {row[f'{side}score']:.3g}" if "score" in row else "") for side, name in sides.items()]
        columns = list(zip(titles, (row["baseline_reply"], row["reply"]), strict=True))
    elif "chosen" in row:
        columns = [(f"{part} ({scores(f'{part}_score')})", row[part]) for part in ("chosen", "rejected")]
    else:
        columns = [(f"{row['label']} ({scores('score')})", row["completion"])]
    table = Table(expand=True, header_style="bold")
    for title, _ in columns:
        table.add_column(Text(plain(title)), ratio=1, overflow="fold")
    table.add_row(*(Text(plain(text)) for _, text in columns))
    return table
