"""A batch's scores, in which NaN stands for a missing one, and their figures."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prefloop.rewards.base import RawScores
from prefloop.spec.rewards import Combine

Notes = dict[str, list[str | float | None]]


class Answer(NamedTuple):
    """One call's scores, for the replies at `places` in the batch."""

    places: list[int]
    raw: RawScores
    started: float
    ended: float


@dataclass(frozen=True)
class Scores:
    """Each tensor has one entry for each reply."""

    total: Tensor
    parts: dict[str, Tensor]
    """By reward name: after normalisation, before the weight."""
    raw: dict[str, RawScores]
    seconds: dict[str, float]
    """How long each reward was at work, on the rank where that took longest."""

    @property
    def scored(self) -> Tensor:
        return ~self.total.isnan()

    @property
    def replies_cut(self) -> int:
        return sum(each.replies_cut for each in self.raw.values())

    @property
    def first(self) -> RawScores:
        return next(iter(self.raw.values()))

    @property
    def positive(self) -> Tensor | None:
        """On request, for the first reward: its label is the classifier's top one, or its only score is above 0."""
        return None if self.first.positive is None else torch.tensor(self.first.positive)

    def notes(self) -> Notes:
        """What the rewards say of each reply, as columns for a table."""
        return {f"{name}/{key}": column for name, each in self.raw.items() for key, column in each.notes.items()}

    def metrics(self) -> dict[str, float]:
        """For a rollout."""
        metrics = {
            "reward": self.total.nanmean().item(),
            "reward_std": spread(self.total),
            "reward_missing_share": missing_share(self.total),
            "reward_replies_cut": float(self.replies_cut),
        }
        for name, part in self.parts.items():
            own = {"std": spread(part), "missing_share": missing_share(part), "seconds": self.seconds[name]}
            own = self.raw[name].means | self.raw[name].counts | own
            metrics |= {f"reward/{name}": part.nanmean().item()} | {f"reward/{name}/{key}": own[key] for key in own}
        return metrics


def as_tensor(scores: Sequence[float | None]) -> Tensor:
    return torch.tensor([math.nan if score is None else score for score in scores], dtype=torch.float64)


def as_list(scores: Tensor) -> list[float | None]:
    return [None if math.isnan(score) else score for score in scores.tolist()]


def spread(scores: Tensor) -> float:
    return (scores - scores.nanmean()).square().nanmean().sqrt().item()


def missing_share(scores: Tensor) -> float:
    return scores.isnan().double().mean().item()


def combined(weighted: Tensor, combine: Combine, group_size: int | None) -> Tensor:
    """From [rewards, replies] to [replies]. A reply that lacks a score has no total, since 0 would be a made-up one.

    But where there are groups, a reward that scores none of a group's replies does not apply to that prompt, as in a
    mix of tasks, and leaving it out favours none of them.
    """
    if group_size:
        unscored = weighted.isnan().unflatten(1, (-1, group_size)).all(2).repeat_interleave(group_size, 1)
        weighted = weighted.masked_fill(unscored & ~unscored.all(0), 0.0 if combine == "sum" else math.inf)
    return weighted.sum(0) if combine == "sum" else weighted.amin(0)


def in_order(answers: Sequence[Answer]) -> RawScores:
    """One reward's answers for a batch, as one."""
    places = [place for each in answers for place in each.places]
    order = sorted(range(len(places)), key=places.__getitem__)
    raws = [each.raw for each in answers]

    def column(parts: Sequence[Sequence[Any] | None]) -> list[Any]:
        filled = (part or [None] * len(raw.scores) for part, raw in zip(parts, raws, strict=True))
        values = [value for part in filled for value in part]
        return [values[index] for index in order]

    counts: Any = Counter()
    for raw in raws:
        counts.update(raw.counts)
    return RawScores(
        scores=column([raw.scores for raw in raws]),
        replies_cut=sum(raw.replies_cut for raw in raws),
        positive=column([raw.positive for raw in raws]) if all(raw.positive for raw in raws) else None,
        notes={key: column([raw.notes.get(key) for raw in raws]) for key in _keys([raw.notes for raw in raws])},
        counts=dict(counts),
        means={
            key: fmean(raw.means[key] for raw in raws if key in raw.means) for key in _keys([raw.means for raw in raws])
        },
    )


def _keys(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(key for each in mappings for key in each))


def busy_seconds(answers: Sequence[Answer]) -> float:
    """The time in which any of one rank's calls was under way."""
    seconds, until = 0.0, -math.inf
    for each in sorted(answers, key=lambda each: each.started):
        seconds += max(each.ended - max(each.started, until), 0)
        until = max(until, each.ended)
    return seconds
