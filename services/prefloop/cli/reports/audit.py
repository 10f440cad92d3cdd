"""An audit's progress and findings, for the terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import MofNCompleteColumn, Progress

from prefloop.cli.output import err, out, print_table
from prefloop.cli.reports.excerpts import excerpt, last_turn
from prefloop.client.audit import audit_caveats
from prefloop.spec.audit import Audit, AuditPage, Contradiction
from prefloop.spec.rows import LabelRow, replies_of, reply_text
from prefloop.terminal import plain

_SHOWN_CHARACTERS = 100
_LINE_EVERY_SECONDS = 15


@contextmanager
def scoring_progress() -> Iterator[Callable[[AuditPage], None]]:
    """A bar on stderr. In a log, it is a line now and then."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_interactive) as bar:
        task, last_printed = bar.add_task("Scoring", total=None), time.monotonic()

        def advance(page: AuditPage) -> None:
            nonlocal last_printed
            bar.update(task, total=page.rows, advance=len(page.data))
            if bar.disable and page.has_more and time.monotonic() - last_printed > _LINE_EVERY_SECONDS:
                err.print(f"Scored {page.data[-1].id:,} of {page.rows:,} rows.")
                last_printed = time.monotonic()

        yield advance


def print_audit(audit: Audit) -> None:
    if audit.findings:
        columns = (audit.position.capitalize(), "By", "Trained on", "Part", "Score", "Text")
        print_table(columns, (row for finding in audit.findings for row in _table_rows(finding)))
        out.print()
    scored, listed = audit.rows - audit.unscored.count, len(audit.findings)
    more = f" The firmest {listed:,} are listed; --limit 0 lists all." * (listed < audit.contradicted)
    out.print(f"{audit.model} contradicts {audit.contradicted:,} of {scored:,} {audit.kind}.{more}", soft_wrap=True)
    if audit.threshold is not None:
        out.print(f"A score above {audit.threshold:.4g} counts as desirable.", soft_wrap=True)
    if not audit.trained_on and not audit.unknown_training:
        out.print("It was trained on none of their prompts.")
    for caveat in audit_caveats(audit):
        out.print(plain(caveat), style="yellow", soft_wrap=True)


def _table_rows(finding: Contradiction) -> Iterator[tuple[object, ...]]:
    row = finding.row
    prompt = excerpt(last_turn(row.prompt), _SHOWN_CHARACTERS)
    yield finding.line, finding.strength, "yes" if finding.trained_on else "no", "prompt", "", prompt
    parts = ["desirable" if row.label else "undesirable"] if isinstance(row, LabelRow) else ["chosen", "rejected"]
    for part, score, reply in zip(parts, finding.scores, replies_of(row), strict=True):
        yield "", "", "", part, score, excerpt(reply_text(reply), _SHOWN_CHARACTERS)
