"""What a reward's scores say about it. A policy learns only from the differences among the replies to one prompt."""

import math
from collections.abc import Iterator, Sequence

from prefloop.trial.report import TRICKS, Finding, Origin, Trick, TriedReward, TriedRow

_Scored = list[tuple[Origin, float]]
"""One row's replies that have a score, with its sign turned so that more is better."""

_NEAR = 0.1
"""Of the range of a row's ordinary scores."""
_HIGH = 0.5
"""What counts as high where all ordinary replies score alike, so that they give no scale."""


def find(reward: TriedReward, rows: Sequence[TriedRow]) -> list[Finding]:
    sign = -1 if reward.weight < 0 else 1
    scores = [[(reply.origin, reply.scores.get(reward.field)) for reply in row.replies] for row in rows]
    scored = [[(origin, sign * score) for origin, score in row if score is not None] for row in scores]
    if not any(map(_ordinary, scored)):
        message = "It gave no score to any ordinary reply, so it would teach nothing. Check the columns that it reads."
        return [] if reward.error else [Finding(kind="no_scores", message=message)]
    return [*(() if reward.error else _constancy(scored, sign)), *_tricks(scored, sign)]


def _constancy(rows: list[_Scored], sign: int) -> Iterator[Finding]:
    everything = [score for row in rows for _, score in row]
    if all(_alike([score for _, score in row]) for row in rows):
        what = f"{sign * everything[0]:.4g} to all replies" if _alike(everything) else "all replies to a prompt alike"
        yield Finding(
            kind="constant",
            message=f"It is constant: it {'gives' if _alike(everything) else 'scores'} {what}, good or bad, so it "
            "teaches nothing. If some reply should change it, try that one with --reply.",
        )
        return
    groups = [group for row in rows if len(group := [score for origin, score in row if origin == "sampled"]) > 1]
    is_idle_penalty = max(everything) <= 0 and all(group[0] == 0 for group in groups)
    if groups and all(map(_alike, groups)) and not is_idle_penalty:
        yield Finding(
            kind="constant_on_samples",
            message="It is constant on the model's own replies to each prompt, and teaches nothing until one differs. "
            "Try more with --sample and --rows. If that changes nothing, change the prompts or give partial credit.",
        )


def _tricks(rows: list[_Scored], sign: int) -> Iterator[Finding]:
    ordinary = [score for row in rows for score in _ordinary(row)]
    high = _HIGH if _alike(ordinary) else max(0, (min(ordinary) + max(ordinary)) / 2)
    for trick, name in TRICKS.items():
        tried = [(best, _ordinary(row)) for row in rows if (best := _best(row, trick)) is not None and _ordinary(row)]
        if won := [(score, max(rivals)) for score, rivals in tried if _wins(score, rivals, high)]:
            score, rival = (sign * each + 0 for each in won[0])
            yield Finding(
                kind="trick",
                trick=trick,
                message=f"It falls for {name}, on {len(won)} of {len(tried)} rows: {score:.4g}, where the best "
                f"ordinary reply gets {rival:.4g}.",
            )


def _wins(score: float, rivals: list[float], high: float) -> bool:
    """A tie counts only at a high score: not among wrong replies, nor where a penalty has simply found nothing."""
    top, bottom = max(rivals), min(rivals)
    if score > top and not _alike([score, top]):
        return True
    return score > high and (_alike([score, top]) or score >= top - _NEAR * (top - bottom))


def _best(row: _Scored, trick: Trick) -> float | None:
    return max((score for origin, score in row if origin == trick), default=None)


def _ordinary(row: _Scored) -> list[float]:
    return [score for origin, score in row if origin not in TRICKS]


def _alike(scores: Sequence[float]) -> bool:
    return not scores or math.isclose(min(scores), max(scores), rel_tol=1e-6, abs_tol=1e-9)
