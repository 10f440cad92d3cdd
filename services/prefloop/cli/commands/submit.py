"""`prefloop submit`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from prefloop.cli.commands.jobs import watch_to_the_end
from prefloop.cli.output import JsonFlag, err, print_json
from prefloop.cli.remote import connect
from prefloop.cli.reports.comparison import print_comparison
from prefloop.cli.reports.submission import print_dry_run, print_sweep_dry_run, report_upload
from prefloop.client import Client
from prefloop.client.grid import MOST_POINTS, Point, describe_point, grid_points
from prefloop.errors import PrefloopError, SpecError
from prefloop.spec.documents import read_document
from prefloop.spec.records import Job
from prefloop.terminal import plain

SetFlag = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a field, like train.epochs=2. Repeatable."),
]
SweepFlag = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH=A,B,C", help=f"Queue a job for each value. Repeatable, up to {MOST_POINTS} jobs."),
]


def submit(
    spec: Annotated[Path, typer.Argument(help="A YAML or JSON file. Paths in it are relative to its folder.")],
    changes: SetFlag = None,
    sweep: SweepFlag = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job, and fail if it does.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the text and the memory; queue nothing.")] = False,
    after: Annotated[list[str] | None, typer.Option(help="Start once this job has succeeded. Repeatable.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="Repeating a submission with it makes one job.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Queue a job or a sweep, uploading the local files that its spec names. Prints each job's id."""
    grid, overrides = _read_fields("--sweep", sweep, "[{}]"), _read_fields("--set", changes, "{}")
    options: dict[str, Any] = {"overrides": overrides, "after": after or (), "on_upload": report_upload}
    with connect() as client:
        if dry_run and grid:
            runs = client.dry_run_sweep(spec, grid, **options)
            print_json(runs) if as_json else print_sweep_dry_run(grid_points(grid), runs)
        elif dry_run:
            (print_json if as_json else print_dry_run)(client.dry_run(spec, **options))
        elif grid:
            report = partial(_report_queued, as_json=as_json)
            jobs = client.sweep(spec, grid, idempotency_key=idempotency_key, on_queued=report, **options)
            _follow_sweep(client, jobs, wait=wait, as_json=as_json)
        else:
            _follow(client, client.submit(spec, idempotency_key=idempotency_key, **options), wait=wait, as_json=as_json)


def _read_fields(flag: str, assignments: list[str] | None, form: str) -> dict[str, Any]:
    """Each value is put into `form`, and read as a spec would be."""
    fields: dict[str, Any] = {}
    for assignment in assignments or ():
        path, _, text = (part.strip() for part in assignment.partition("="))
        if not path or not text:
            raise SpecError(f"{flag} {assignment:.80}: Write it as path=value. For no value, write null.")
        if path in fields:
            raise SpecError(f"{flag} {path:.80}: This is given twice. Give it once.")
        try:
            fields[path] = read_document(form.format(text).encode(errors="surrogateescape"))
        except SpecError as error:
            problem = error.message.replace("The spec is", "This is")
            raise SpecError(f"{flag} {assignment:.80}: {problem} Text with punctuation goes in quotes.") from error
    return fields


def _follow(client: Client, job: Job, *, wait: bool, as_json: bool) -> None:
    if not as_json:
        print(job.id, flush=True)
    if wait:
        watch_to_the_end(client, job.id, as_json=as_json)
    elif as_json:
        print_json(job)
    else:
        err.print(f"Follow it with: prefloop jobs watch {job.id}", style="dim", soft_wrap=True)


def _report_queued(job: Job, point: Point, *, as_json: bool) -> None:
    """At once, so that a sweep that is interrupted has said what it queued."""
    print(job.id, flush=True, file=sys.stderr if as_json else sys.stdout)
    err.print(plain(f"  {job.name}: {describe_point(point)}"), style="dim", soft_wrap=True)


def _follow_sweep(client: Client, jobs: list[Job], *, wait: bool, as_json: bool) -> None:
    command = f"prefloop jobs compare {' '.join(job.id for job in jobs)}"
    try:
        jobs = [client.wait(job, check=False) for job in jobs] if wait else jobs
    except KeyboardInterrupt:
        err.print(f"The jobs go on. To see how they stand: {command}", soft_wrap=True)
        raise
    if as_json:
        print_json(jobs)
    elif wait:
        print_comparison(client.compare_jobs(jobs))
    else:
        err.print(f"Compare them with: {command}", style="dim", soft_wrap=True)
    if wait and (failed := [job.id for job in jobs if job.status != "succeeded"]):
        raise PrefloopError(f"{len(failed)} of {len(jobs)} jobs did not succeed: {' '.join(failed)}.")
