"""`prefloop storage`: moving a home's files into a bucket."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from prefloop.cli.output import JsonFlag, err, out, print_json, print_table
from prefloop.errors import Conflict, InvalidInput, NotFound
from prefloop.terminal import plain

if TYPE_CHECKING:
    from prefloop.settings import Settings
    from prefloop.storage.copying.home import CopyReport
    from prefloop.storage.copying.transfers import Advance

_LISTED = 20

app = typer.Typer(help="Move a home's files into a bucket.", no_args_is_help=True)


@app.command()
def copy(
    to: Annotated[
        str | None, typer.Option(metavar="URL", help="s3://bucket/prefix. Default: PREFLOOP_STORAGE_URL.")
    ] = None,
    home: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: PREFLOOP_HOME.")] = None,
    restore_deleted: Annotated[
        bool, typer.Option("--restore-deleted", help="Also copy what was deleted from the bucket after an earlier run.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy a home's datasets, models and jobs into a bucket, and read them back. It can be run again."""
    from prefloop.storage.bucket.checks import check_bucket
    from prefloop.storage.bucket.objects import Objects
    from prefloop.storage.copying.home import HomeCopy
    from prefloop.storage.copying.inventory import take_inventory

    settings = _settings(to, home)
    root = settings.home_dir / "artifacts"
    if not root.is_dir():
        raise NotFound(f"There is no folder {root}. Name the home with --home or PREFLOOP_HOME.")
    inventory = take_inventory(root)
    check_bucket(Objects(settings.storage_url), writes=True)
    objects, total = Objects(settings.storage_url, settings.storage_wait_seconds), sum(i.size for i in inventory.items)
    err.print(f"Copying {decimal(total)} from {plain(root)} to {objects.url}.", soft_wrap=True)
    with _progress(total) as advance:
        report = HomeCopy(inventory, objects, advance, restores=restore_deleted).run()
    print_json(report) if as_json else _print_report(report)
    if report.refused:
        raise Conflict(
            f"The copy is not complete: {len(report.refused):,} refused. Mend those and run it again. If the bucket "
            "holds another installation's files, choose an empty prefix."
        )
    err.print(
        f"The database and the keys stay where they are. Start every service with PREFLOOP_STORAGE_URL={objects.url}, "
        "and the same database and keys.",
        soft_wrap=True,
    )


def _settings(to: str | None, home: Path | None) -> "Settings":
    from prefloop.settings import Settings

    given = {name: value for name, value in {"storage_url": to, "home": home}.items() if value is not None}
    try:
        settings = Settings(**given)  # type: ignore[arg-type]
    except InvalidInput as error:
        if to is None:
            raise
        raise InvalidInput(error.message.replace("PREFLOOP_STORAGE_URL", "--to")) from error
    if not settings.has_bucket:
        raise InvalidInput("Name the bucket with --to s3://bucket/prefix, or with PREFLOOP_STORAGE_URL.")
    return settings


@contextmanager
def _progress(total: int) -> Iterator["Advance"]:
    """A bar in a terminal, and otherwise a line for each tenth."""
    columns = TextColumn("Verified"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_interactive) as bar:
        task, told = bar.add_task("", total=total), 0

        def advance(count: int) -> None:
            nonlocal told
            bar.advance(task, count)
            if not err.is_interactive and (tenths := int(bar.tasks[0].percentage) // 10) > told:
                told = tenths
                err.print(f"{tenths * 10}%")

        yield advance


def _print_report(report: "CopyReport") -> None:
    if kinds := sorted({*report.copied, *report.present}):
        rows = [(kind, report.copied[kind], report.present[kind]) for kind in kinds]
        print_table(["Kind", "Copied", "Already there"], rows)
    out.print(f"{decimal(report.verified_bytes)} in the bucket were read back, and equal the home's.", soft_wrap=True)
    if report.skipped:
        counts = ", ".join(f"{reason} ({count:,})" for reason, count in report.skipped.items())
        out.print(f"Skipped, as no service needs them: {counts}.", soft_wrap=True)
    _print_keys("Skipped, as Prefloop does not know them", report.unknown)
    _print_keys("Replaced, as they were damaged in the bucket or have changed in the home", report.replaced)
    _print_keys("Left as they are, as services have written them in the bucket", report.newer_in_bucket)
    _print_keys("Deleted from the bucket since an earlier run (see --restore-deleted)", report.deleted_from_bucket)
    _print_keys(
        "Only in the bucket. Reward servers serve any version there: if you deleted one from the home, delete "
        "<its key>.index.json from the bucket",
        report.only_in_bucket,
        first="models/",
    )
    _print_keys("Refused", [f"{key}: {cause}" for key, cause in report.refused.items()])


def _print_keys(heading: str, keys: Sequence[str], first: str = "") -> None:
    if keys:
        out.print(f"\n{heading}:", soft_wrap=True)
        for key in sorted(keys, key=lambda each: not each.startswith(first))[:_LISTED]:
            out.print(f"  {plain(key)}", soft_wrap=True)
        if len(keys) > _LISTED:
            out.print(f"  and {len(keys) - _LISTED:,} more, which --json lists")
