"""`prefloop jobs …` and `prefloop workers`"""

from typing import Annotated

import typer

from prefloop.cli.commands.job_report import report
from prefloop.cli.output import JsonFlag, err, out, print_fields, print_json, print_list
from prefloop.cli.remote import Limit, Yes, confirm_deletion, connect
from prefloop.cli.reports.comparison import print_comparison
from prefloop.client import Client, JobFailed
from prefloop.client.progress import describe_state
from prefloop.spec.estimate import ESTIMATED, PEAK, PEAK_RESIDENT, memory_sentence
from prefloop.spec.kinds import JobKind
from prefloop.spec.records import Job, JobStatus
from prefloop.terminal import duration, plain

app = typer.Typer(help="Follow and steer jobs.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]


@app.command("list")
def list_jobs(
    status: Annotated[JobStatus | None, typer.Option(help="Only jobs with this status.")] = None,
    kind: Annotated[JobKind | None, typer.Option(help="Only jobs of this kind.")] = None,
    name: Annotated[str | None, typer.Option(help="Only jobs with this name.")] = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List jobs, newest first."""
    with connect() as client:
        jobs = client.list_jobs(status=status, kind=kind, name=name, limit=limit or None)
    columns = ("Job", "Name", "Kind", "Status", "Step", "Created")
    rows = ((job.id, job.name, job.kind, job.status, _steps(job), job.created_at) for job in jobs)
    print_list(jobs, columns, rows, empty="No jobs. `prefloop submit SPEC` queues one.", as_json=as_json)


@app.command()
def show(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Show a job's state, result, checkpoints and warnings."""
    with connect() as client:
        job = client.get_job(job_id)
        if as_json:
            print_json(job)
            return
        checkpoints = client.list_checkpoints(job)
        warnings = [event.message for event in client.list_warnings(job)]
    took = job.finished_at - job.started_at if job.finished_at and job.started_at else None
    print_fields(
        {
            "Job": job.id,
            "Name": job.name,
            "Kind": job.kind,
            "Base": job.spec["model"]["base"],
            "Status": f"queued. {job.waiting.message}" if job.waiting else describe_state(job),
            "Attempt": job.attempt,
            "Created": job.created_at,
            "Took": took and duration(took.total_seconds()),
            "Checkpoints": ", ".join(f"step {one.step}{' (best)' * one.best}" for one in checkpoints),
            "Error": job.error and job.error.message,
            "Warnings": "\n".join(warnings),
        }
        | _result(job)
    )


@app.command()
def compare(
    job_ids: Annotated[list[str], typer.Argument(metavar="JOB...", help="The jobs' ids.")], as_json: JsonFlag = False
) -> None:
    """Show how jobs' specs and results differ, and mark the best."""
    with connect() as client:
        (print_json if as_json else print_comparison)(client.compare_jobs(job_ids))


app.command()(report)


@app.command()
def watch(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Follow a job until it ends, and fail if it does."""
    with connect() as client:
        watch_to_the_end(client, job_id, as_json=as_json)


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    node: Annotated[int, typer.Option(help="Of a job on several nodes, this one's output.", min=0)] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Print the trainer's output."""
    with connect() as client:
        pieces = client.follow_logs(job_id, node=node) if follow else [client.logs(job_id, node=node)]
        if as_json:
            print_json({"id": job_id, "log": "".join(pieces)})
            return
        for piece in pieces:
            print(plain(piece.replace("\r", "\n")), end="", flush=True)


@app.command()
def cancel(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Stop a job. A running one saves a checkpoint first."""
    with connect() as client:
        job = client.cancel(job_id)
    if as_json:
        print_json(job)
    else:
        out.print(f"{job.id} is {'saving a checkpoint, and will stop' if job.cancel_requested else job.status}.")


@app.command()
def resume(
    job_id: JobId,
    max_steps: Annotated[int | None, typer.Option(help="Train until this many steps in all.")] = None,
    from_step: Annotated[
        int | None, typer.Option(min=0, help="Go on from this checkpoint, and delete the later ones. 0 starts over.")
    ] = None,
    devices: Annotated[int | None, typer.Option(help="Go on with this many devices.")] = None,
    nodes: Annotated[int | None, typer.Option(help="Go on with this many nodes.")] = None,
    strategy: Annotated[str | None, typer.Option(help="Go on with this strategy: ddp or fsdp.")] = None,
    yes: Yes = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job, and fail if it does.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Continue a cancelled or failed job from its checkpoint, or train a finished one further."""
    with connect() as client:
        if from_step is not None:
            confirm_deletion(f"the checkpoints and curves of {plain(job_id)} after step {from_step}", yes)
        job = client.resume(
            job_id, max_steps=max_steps, from_step=from_step, devices=devices, nodes=nodes, strategy=strategy
        )
        if wait:
            watch_to_the_end(client, job.id, as_json=as_json)
        elif as_json:
            print_json(job)
        else:
            out.print(f"{job.id} is queued again.")


@app.command()
def publish(
    job_id: JobId,
    step: Annotated[int | None, typer.Option(help="The checkpoint's step. Default: the best.")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: the job's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Publish one of a job's checkpoints as a model version."""
    with connect() as client:
        version = client.publish(job_id, step=step, name=name)
    if as_json:
        print_json(version)
    else:
        print(version.id, flush=True)
    if not version.is_new:
        err.print(
            f"This checkpoint was already published as {version.id}, so nothing has changed: `{version.name}` still "
            f"means {version.newest}. To go back to a version, point an alias at it with `prefloop models alias "
            f"{version.id} ALIAS`, or undo a move with `prefloop models rollback {version.name} ALIAS`.",
            style="yellow",
            soft_wrap=True,
        )


@app.command()
def delete(job_id: JobId, yes: Yes = False) -> None:
    """Delete a job that has ended, with its curves, logs and checkpoints. Its published models stay."""
    with connect() as client:
        job = client.get_job(job_id)
        confirm_deletion(f"{job.id} ({job.name}) and its checkpoints", yes)
        client.delete_job(job)


def watch_to_the_end(client: Client, job_id: str, *, as_json: bool) -> None:
    try:
        job = client.wait(job_id, check=False)
    except KeyboardInterrupt:
        err.print(f"The job goes on. To stop it: prefloop jobs cancel {plain(job_id)}", soft_wrap=True)
        raise
    if as_json:
        print_json(job)
    elif job.result:
        print_fields(_result(job))
    if job.status != "succeeded":
        raise JobFailed(job)


def _steps(job: Job) -> str:
    return f"{job.progress.step}/{job.progress.total_steps}" if job.progress.total_steps else ""


def _result(job: Job) -> dict[str, object]:
    if job.result is None:
        return {}
    metrics = job.result.metrics
    figures = {name: value for name, value in metrics.items() if name not in (ESTIMATED, PEAK, PEAK_RESIDENT)}
    memory = memory_sentence(metrics) if metrics.keys() & {PEAK, PEAK_RESIDENT} else None
    promotion = job.result.promotion and job.result.promotion.message
    return {"Model": job.result.model, "Promotion": promotion, "Memory": memory, **figures}


def workers(as_json: JsonFlag = False) -> None:
    """List the workers, with their devices and jobs."""
    with connect() as client:
        found = client.list_workers()
    columns = ("Worker", "Host", "Status", "Devices", "Jobs")
    rows = (
        (one.id, one.host, one.status, ", ".join(f"{d.id} ({d.name})" for d in one.devices), ", ".join(one.jobs))
        for one in found
    )
    print_list(found, columns, rows, empty="No workers. `prefloop worker` starts one.", as_json=as_json)
