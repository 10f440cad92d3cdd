"""A dataset's report, for a terminal."""

import typer

from prefloop.spec.report import DatasetReport, Finding


def print_report(report: DatasetReport) -> None:
    for name, values in _report_lines(report).items():
        for index, value in enumerate(values):
            typer.echo(typer.style(f"{'' if index else name:<15}", bold=True) + one_line(value))


def _report_lines(report: DatasetReport) -> dict[str, list[str]]:
    origin, where = report.origin, report.origin.position
    saved = [origin.format, "gzip" * origin.gzip, origin.encoding, origin.sheet and f"sheet {origin.sheet}"]
    saved += [origin.delimiter and f"delimiter {origin.delimiter!r}", origin.revision]
    parts = [part if part == column else f"{part}={column}" for part, column in report.columns.items()]
    lines = {
        "Format": [", ".join(filter(None, saved))],
        "Shape": [f"{report.shape} ({', '.join(parts)})"],
        "Kept as meta": [", ".join(report.extra_columns)] if report.extra_columns else [],
        "Rows": [f"{report.rows:,} {report.kind} from {report.records:,} records; {report.prompts:,} distinct prompts"],
        "Skipped": [f"{report.skipped:,}", *skipped_lines(report)],
        "Duplicates": [_located(report.duplicates, where)],
    }
    if report.kind == "pairs":
        lines["Identical"] = [_located(report.identical, where)]
    if report.kind != "prompts":
        lines["Contradictory"] = [_located(report.contradictory, where)]
    if balance := report.class_balance:
        lines["Labels"] = [f"{balance.desirable:,} desirable, {balance.undesirable:,} undesirable"]
    if report.longer_wins is not None:
        lines["Longer wins"] = [f"{report.longer_wins:.1%} of pairs"]
    if report.rows_with:
        counts = [f"{count:,} with {name.replace('_', ' ')}" for name, count in report.rows_with if count]
        lines["Of the rows"] = [", ".join(counts)] if counts else []
    return lines | {"Job kinds": [", ".join(report.job_kinds)], "Notes": report.notes}


def skipped_lines(report: DatasetReport) -> list[str]:
    return [f"{one.reason}: {_located(one, report.origin.position)}. {one.detail}" for one in report.skipped_by_reason]


def _located(finding: Finding, where: str) -> str:
    if not finding.lines:
        return f"{finding.count:,}"
    shown = ", ".join(map(str, finding.lines[:10])) + (", …" if len(finding.lines) > 10 else "")
    return f"{finding.count:,} ({where}{'s' * (len(finding.lines) > 1)} {shown})"


def one_line(text: str) -> str:
    """Column and sheet names come from the file, and must not drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
