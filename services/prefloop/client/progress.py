"""A job's progress bar, on stderr or in a notebook."""

import time
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from prefloop.client.following import Update
from prefloop.spec.records import ENDED, Job
from prefloop.terminal import duration, plain

_STYLES = {"info": "dim", "warning": "yellow", "error": "red"}
_LINE_EVERY_SECONDS = 15


def show_progress(updates: Iterable[Update]) -> Job:
    """Print events above a live bar, and return the job as last seen. In a log, the bar is a line now and then."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    live = console.is_interactive or console.is_jupyter
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[state]}", markup=False),
    )
    last_state, last_printed = "", -float("inf")
    with Progress(*columns, console=console, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None, state="")
        for update in updates:
            job, state = update.job, plain(update.outage or describe_state(update.job))
            for event in update.events:
                console.print(plain(event.message), style=_STYLES[event.level], soft_wrap=True)
            progress = job.progress
            bar.update(task, description=job.name, completed=progress.step, total=progress.total_steps, state=state)
            due = job.status in ENDED or time.monotonic() - last_printed > _LINE_EVERY_SECONDS
            if not live and state != last_state and due:
                console.print(f"{job.name}: {state}", soft_wrap=True)
                last_state, last_printed = state, time.monotonic()
    return job


def describe_state(job: Job) -> str:
    if job.waiting:
        return job.waiting.message
    progress = job.progress
    name, figure = ("loss", progress.loss) if progress.reward is None else ("reward", progress.reward)
    parts = [
        "cancelling" if job.cancel_requested else job.status,
        progress.total_steps and f"step {progress.step}/{progress.total_steps}",
        figure is not None and f"{name} {figure:.4f}",
        progress.eta_seconds is not None and f"{duration(progress.eta_seconds)} left",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
