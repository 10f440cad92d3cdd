"""The cards' peak rates, and the Markdown table of results."""

import re
from collections.abc import Sequence

from benchmarks.gpu.plan import Result

# Dense bfloat16 TFLOP/s with float32 sums: half of what NVIDIA gives "with sparsity". The first match counts.
_PEAKS = {
    "B200": 2250, "H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "GH200": 989,
    "A100": 312, "L40S": 362, "L4": 121, "A10": 125, "RTX 4090": 165,
}  # fmt: skip
_COLUMNS = (
    "work", "contender", "dataset tokens/s", "computed tokens/s", "Prefloop's speed-up", "share of peak", "ms a token",
    "peak GiB", "timed steps", "load, warm-up s", "compilations", "setting",
)  # fmt: skip
HEADER = f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|"


def peak_tflops(card: str | None) -> float | None:
    return next((peak for name, peak in _PEAKS.items() if re.search(rf"\b{name}\b", card or "")), None)


def figures(result: Result, others: Sequence[Result], peak: float | None) -> dict[str, float | None]:
    """Empty for a row without a timed step."""
    if not result.steps:
        return {}
    tflops = result.rate("needed_flops") / 1e12
    return {
        "dataset_tokens_a_second": result.rate("dataset_tokens"),
        "computed_tokens_a_second": result.rate("computed_tokens"),
        "prefloop_speed_up": _speed_up(result, others),
        "needed_tflops_a_second": tflops,
        "share_of_peak": tflops / peak if peak else None,
        "milliseconds_a_token": 1000 / rate if (rate := result.rate("new_tokens")) else None,
    }


def _speed_up(result: Result, others: Sequence[Result]) -> float | None:
    """Over the steps that both took, and only where both trained as many weights."""
    own = next((each for each in others if (each.work, each.contender) == (result.work, "prefloop")), result)
    if own is result or not own.steps or own.trained_weights != result.trained_weights:
        return None
    pairs = list(zip(result.steps, own.steps, strict=False))
    return sum(theirs.seconds for theirs, _ in pairs) / sum(ours.seconds for _, ours in pairs)


def line(result: Result, others: Sequence[Result], peak: float | None) -> str:
    values = figures(result, others, peak) | {"GiB": result.peak_bytes and result.peak_bytes / 2**30}
    formats = {
        "dataset_tokens_a_second": "{:,.0f}",
        "computed_tokens_a_second": "{:,.0f}",
        "prefloop_speed_up": "{:.2f}×",
        "share_of_peak": "{:.1%}",
        "milliseconds_a_token": "{:.1f}",
        "GiB": "{:.1f}",
    }
    cells = [result.work, result.contender]
    cells += [form.format(value) if (value := values.get(name)) else "" for name, form in formats.items()]
    cells += [str(len(result.steps)), f"{result.load_seconds:.0f}, {result.warm_up_seconds:.0f}"]
    cells += [str(result.compilations), "; ".join(filter(None, (result.setting, result.problem))).replace("|", "/")]
    return f"| {' | '.join(cells)} |"
