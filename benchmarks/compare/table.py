"""Checking that the contenders did the same work, and the Markdown table of their results."""

import math

from benchmarks.compare.plan import BenchmarkError, Comparison, Terms

_UNITS = {
    "reward-model": "pairs",
    "sft": "conversations",
    "dpo": "pairs",
    "kto": "rows",
    "ppo": "episodes",
    "grpo": "groups",
    "best-of": "texts",
    "clients": "requests",
}
_LOSS_TOLERANCE = {"float32": 1e-4, "bfloat16": 0.03, "float16": 0.01}
# As a share of the largest score, since a random head gives scores of any size.
_SCORE_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.1, "float16": 0.02}


def check_same_work(comparison: Comparison) -> None:
    if (own := comparison.prefloop) is None:
        return
    allowed = _SCORE_TOLERANCE[comparison.terms.dtype] * max([1.0, *map(abs, own.scores)])
    for peer in comparison.peers:
        if peer.trained_weights != own.trained_weights:
            raise BenchmarkError(
                f"{peer.name} trained {peer.trained_weights:,} weights and Prefloop {own.trained_weights:,}, "
                "so their times cannot be compared."
            )
        for name, ours in own.first_step.items():
            theirs = peer.first_step.get(name, math.nan)
            if not math.isclose(ours, theirs, rel_tol=_LOSS_TOLERANCE[comparison.terms.dtype]):
                raise BenchmarkError(
                    f"The first {name} of {peer.name} is {theirs:.6g} and Prefloop's {ours:.6g}, "
                    "so their times cannot be compared."
                )
        gap = max((abs(ours - theirs) for ours, theirs in zip(own.scores, peer.scores, strict=True)), default=0.0)
        if not gap <= allowed:
            raise BenchmarkError(f"The scores of {peer.name} and Prefloop differ by up to {gap:.3g}.")


def markdown(comparison: Comparison, file: str, flops: float, peak_flops: float) -> str:
    terms, own, unit = comparison.terms, comparison.prefloop, _UNITS[comparison.terms.work]
    results = [*([own] if own else []), *sorted(comparison.peers, key=lambda peer: peer.median_seconds)]
    facts = [f"{_count(terms)} {unit} of {sum(len(text) for row in terms.rows for text in row.texts):,} tokens"]
    facts += [f"{terms.epochs} epochs"] if terms.epochs > 1 else []
    facts += [f"{results[0].trained_weights:,} trained weights"] if results[0].trained_weights else []
    if lengths := [f"{result.reply_tokens:.1f}" for result in results if result.reply_tokens]:
        facts.append(f"replies of {' and '.join(lengths)} more tokens on average")
    lines = [
        f"### {terms.work}, {terms.model}, {file}",
        "",
        f"{', '.join(facts)}; {flops / 1e12:.3g} TFLOP needed. "
        f"{terms.machine}, {terms.dtype}, with a measured best rate of {peak_flops / 1e9:,.0f} GFLOP/s.",
        "",
        f"| contender | seconds: median (range) | runs | {unit} a second | Prefloop's speed-up | peak memory "
        "| utilisation |",
        "|---|---|---|---|---|---|---|",
    ]
    for result in results:
        seconds = result.median_seconds
        cells = [
            result.name,
            f"{seconds:.2f} ({min(result.seconds):.2f} to {max(result.seconds):.2f})",
            str(len(result.seconds)),
            f"{_count(terms) * terms.epochs / seconds:,.2f}",
            f"{seconds / own.median_seconds:.2f}×" if own and result is not own else "",
            f"{result.memory_bytes / 1e9:.2f} GB",
            f"{flops / seconds / peak_flops:.0%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", *(f"{note}\n" for note in comparison.notes)])


def _count(terms: Terms) -> int:
    return sum(len(row.texts) for row in terms.rows) if terms.work == "best-of" else len(terms.rows)
