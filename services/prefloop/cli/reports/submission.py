"""What `prefloop submit` says of its uploads and dry runs."""

import yaml

from prefloop.cli.output import err, out, print_fields
from prefloop.cli.reports.estimate import print_estimate
from prefloop.client.grid import Point, describe_point
from prefloop.spec.preview import DatasetPreview
from prefloop.spec.records import Dataset, DryRun
from prefloop.terminal import plain


def report_upload(dataset: Dataset) -> None:
    reasons = ", ".join(f"{skipped.count:,} {skipped.reason}" for skipped in dataset.skipped_by_reason)
    left_out = f"; {dataset.skipped:,} left out ({reasons})" if dataset.skipped else ""
    err.print(plain(f"{dataset.name}: {dataset.rows:,} {dataset.kind}{left_out}."), soft_wrap=True)
    for note in dataset.notes:
        err.print(plain(note), style="yellow", soft_wrap=True)


def print_dry_run(checked: DryRun) -> None:
    out.print("The spec, with its defaults", style="bold")
    print(plain(yaml.safe_dump(checked.spec, sort_keys=False, allow_unicode=True, default_flow_style=None)))
    if preview := checked.preview:
        print_fields(
            {
                "Model": preview.model,
                "Revision": preview.revision,
                "Format": preview.format,
                "Max length": preview.max_length,
                "New tokens": " ".join(preview.new_tokens),
            }
        )
        for dataset in preview.datasets:
            _print_dataset(dataset)
    if checked.estimate:
        out.print()
        print_estimate(checked.estimate)
        out.print()
    _print_caveats(checked)
    out.print("\nNothing was queued.")


def print_sweep_dry_run(points: list[Point], runs: list[DryRun]) -> None:
    for point, checked in zip(points, runs, strict=True):
        out.print(plain(f"{checked.spec['name']}: {describe_point(point)}"), style="bold", soft_wrap=True)
        if checked.estimate:
            out.print(plain(checked.estimate.verdict()), soft_wrap=True)
        _print_caveats(checked)
        out.print()
    out.print("Nothing was queued. For one job's spec and text, give its values with --set instead.", soft_wrap=True)


def _print_caveats(checked: DryRun) -> None:
    for warning in checked.warnings:
        out.print(f"Warning: {plain(warning)}", style="yellow", soft_wrap=True)
    for each in checked.unchecked:
        out.print(plain(f"Not checked: {each.field}: {each.reason}"), soft_wrap=True)


def _print_dataset(dataset: DatasetPreview) -> None:
    out.print(f"\n{dataset.field}", style="bold")
    out.print(plain(dataset.summary), soft_wrap=True)
    where = dataset.report.position if dataset.report else "line"
    if dataset.report and dataset.report.long_lines:
        lines = dataset.report.long_lines
        out.print(f"Too long: {where} {', '.join(map(str, lines[:20]))}{', …' * (len(lines) > 20)}", soft_wrap=True)
    for example in dataset.examples:
        for text in example.texts:
            cut = f", {text.prompt_cut + text.reply_cut} cut" if text.prompt_cut or text.reply_cut else ""
            out.print(f"\n{where} {example.line}, {text.part} ({text.tokens} tokens{cut})", style="dim")
            out.print(plain(text.prompt), end="", soft_wrap=True)
            for stretch in text.stretches:  # marked, so that it shows without colour too
                shown = f"⟦{stretch.text}⟧" if stretch.counts else stretch.text
                out.print(plain(shown), style="green" if stretch.counts else None, end="", soft_wrap=True)
            out.print("" if text.stretches else plain(text.reply), style="green", soft_wrap=True)
    if any(text.stretches for example in dataset.examples for text in example.texts):
        out.print("The loss falls on the tokens in ⟦ ⟧.", style="dim")
