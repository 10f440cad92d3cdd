"""What the evaluations of all kinds share: the names of several sets' figures, the AUC, a warning, and tables."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from prefloop_worker.training.core.reporter import Reporter

_FEW_PROMPTS = 30
"""Below this many prompts a resampled interval covers the truth less often than it claims."""
_SAMPLE_CHARACTERS = 4000

Cells = dict[str, str | float | None]


def merge_sets(by_name: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """The first dataset's metrics under their bare names and, where there are several, each one's as `name/metric`."""
    merged = dict(next(iter(by_name.values())))
    if len(by_name) > 1:
        merged |= {f"{name}/{key}": value for name, metrics in by_name.items() for key, value in metrics.items()}
    return merged


def area_under_curve(good: Tensor, bad: Tensor) -> float:
    """The chance that a desirable row scores higher than an undesirable one, with a tie as one half."""
    if not len(good) or not len(bad):
        return math.nan
    ordered = bad.sort().values
    beaten_twice = torch.searchsorted(ordered, good) + torch.searchsorted(ordered, good, right=True)
    return beaten_twice.sum().item() / (2 * len(good) * len(bad))


def warn_of_few_prompts(report: Reporter, name: str, prompts: int) -> None:
    if prompts < _FEW_PROMPTS:
        report.warn(
            "few_eval_prompts",
            f"The evaluation set `{name}` has only {prompts} distinct prompt{'s' * (prompts != 1)}, so its figures "
            f"are noisy and their interval may be too narrow. Evaluate on at least {_FEW_PROMPTS}.",
            dataset=name,
            prompts=prompts,
        )


def save_table(report: Reporter, name: str, step: int, rows: list[Cells]) -> None:
    if rows:
        report.table(f"{name}-step-{step}", step, list(rows[0]), [list(row.values()) for row in rows])


def shortened(text: str) -> str:
    if (excess := len(text) - _SAMPLE_CHARACTERS) <= 0:
        return text
    return f"{text[: _SAMPLE_CHARACTERS // 2]} [… {excess:,} characters …] {text[-_SAMPLE_CHARACTERS // 2 :]}"
