"""Whether a comparison lets a version through the gate, and why, in words."""

from collections.abc import Mapping

from prefloop.intervals import TAIL

FALSE_PASS_RATE = 0.05
_MOST_MISSING = 0.2


def gate_tail(candidates: int) -> float:
    """The best of several checkpoints was picked on the gate's own data, so they share the chance of a false pass."""
    return min(TAIL, FALSE_PASS_RATE / max(candidates, 1))


def judge_comparison(metrics: Mapping[str, float], holder: str, tail: float) -> tuple[bool, str]:
    """The first held-out set decides. Any other can only refuse, by being clearly worse or unjudged."""
    if not metrics:
        return False, "No prompt could be held out, so there was nothing to compare on. Give `data.eval`."
    name, tie = ("win_rate", 0.5) if "win_rate" in metrics else ("accuracy_gain", 0.0)
    finding = _finding(metrics, holder, tail)
    for key, compared in metrics.items():
        prefix, _, last = key.rpartition("/")
        prompts = metrics.get(key.removesuffix("compared") + "prompts", 0)
        if last == "compared" and compared < (1 - _MOST_MISSING) * prompts:
            where = f" of `{prefix}`" if prefix else ""
            return False, f"{prompts - compared:,.0f} of {prompts:,.0f} prompts{where} got no verdict. Mend the judge."
    if metrics[f"{name}_high"] < tie:
        return False, f"{finding} So it is worse."
    if metrics[f"{name}_low"] <= tie:
        more = "`evaluation.max_prompts` and the held-out data" if tie else "the held-out data"
        return False, f"{finding} The interval includes a tie. To detect a smaller gain, enlarge {more}."
    if metrics.get("auc_gain", 0) < 0:
        return False, f"{finding} But its AUC is lower, so the gain comes only from where it puts its 0."
    for key, high in metrics.items():
        if key.endswith(f"/{name}_high") and high < tie:
            return False, f"{finding} But it is clearly worse on `{key.partition('/')[0]}`."
    return True, finding


def _finding(metrics: Mapping[str, float], holder: str, tail: float) -> str:
    level, count = f"{100 * (1 - 2 * tail):.3g}% interval", f"{metrics['compared']:,.0f}"
    if "win_rate" in metrics:
        rate, low, high = (metrics[f"win_rate{end}"] for end in ("", "_low", "_high"))
        finding = f"It wins {rate:.1%} against {holder} on {count} held-out prompts ({level} {low:.1%} to {high:.1%})."
    else:
        gain, low, high = (100 * metrics[f"accuracy_gain{end}"] for end in ("", "_low", "_high"))
        finding = (
            f"Its accuracy is {metrics['accuracy']:.1%} and that of {holder} is {metrics['baseline_accuracy']:.1%} on "
            f"{count} held-out rows: {gain:+.1f} points ({level} {low:+.1f} to {high:+.1f})."
        )
    for who, key in (("It", "trained_prompts"), (holder, "baseline_trained_prompts")):
        if seen := metrics.get(key):
            finding += f" {who} was trained on {seen:,.0f} of the prompts, and is flattered."
    return finding
