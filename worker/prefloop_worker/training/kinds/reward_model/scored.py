"""The figures of scored pairs and of scored labels. In both, a row's gap is positive where the model is right."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from prefloop.intervals import share_interval
from prefloop_worker.training.core.evaluation import area_under_curve
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.rows import are_pairs
from prefloop_worker.training.kinds.reward_model.statistics import Floats, outcomes


@dataclass(frozen=True)
class ScoredPairs:
    scores: Floats
    """[pairs, 2], chosen first."""
    words: Floats
    """[pairs, 2]: the length of each whole reply, before any cut."""
    replies: NDArray[np.int64]
    """[pairs, 2]: equal for the same text."""
    prompts: NDArray[np.int64]

    def __getitem__(self, at: list[int]) -> "ScoredPairs":
        return ScoredPairs(self.scores[at], self.words[at], self.replies[at], self.prompts[at])

    @property
    def gaps(self) -> Floats:
        return self.scores[:, 0] - self.scores[:, 1]

    @property
    def word_gaps(self) -> Floats:
        return self.words[:, 0] - self.words[:, 1]

    def summary(self, seed: int) -> dict[str, float]:
        """What is also reported for each subset."""
        baseline = float(outcomes(self.word_gaps).mean())
        return {"pairs": float(len(self.scores))} | _accuracy(self, seed) | {"length_baseline": baseline}

    def metrics(self, seed: int) -> dict[str, float]:
        gaps = self.gaps
        metrics = self.summary(seed) | {
            "loss": statistics.log_loss(gaps),
            "score_gap": float(gaps.mean()),
            "ece": statistics.expected_calibration_error(gaps),
            "temperature": statistics.fitted_temperature(gaps),
            "length_correlation": statistics.correlation(self.scores, self.words),
            "prefers_longer": float(outcomes(gaps * self.word_gaps).mean()),
        }
        if len(won := statistics.best_reply_outcomes(self.scores, self.replies, self.prompts)):
            metrics |= {"best_reply_accuracy": float(won.mean()), "best_reply_prompts": float(len(won))}
        return metrics


@dataclass(frozen=True)
class ScoredLabels:
    """A score is read as the log-odds that its completion is desirable."""

    scores: Floats
    words: Floats
    desirable: NDArray[np.bool_]
    prompts: NDArray[np.int64]

    def __getitem__(self, at: list[int]) -> "ScoredLabels":
        return ScoredLabels(self.scores[at], self.words[at], self.desirable[at], self.prompts[at])

    @property
    def gaps(self) -> Floats:
        return np.where(self.desirable, self.scores, -self.scores)

    @property
    def auc(self) -> float:
        return self._auc(self.scores)

    def summary(self, seed: int) -> dict[str, float]:
        share = float(self.desirable.mean())
        counts = {"labels": float(len(self.scores)), "auc": self.auc}
        return counts | _accuracy(self, seed) | {"majority_accuracy": max(share, 1 - share)}

    def metrics(self, seed: int) -> dict[str, float]:
        return self.summary(seed) | {
            "loss": statistics.log_loss(self.gaps),
            "ece": statistics.probability_error(statistics.probability_bins(self.scores, self.desirable)),
            "desirable_share": float(self.desirable.mean()),
            "predicted_share": float(statistics.sigmoid(self.scores).mean()),
            "length_auc": self._auc(self.words),
            "length_correlation": statistics.correlation(self.scores, self.words),
        }

    def _auc(self, values: Floats) -> float:
        return area_under_curve(torch.from_numpy(values[self.desirable]), torch.from_numpy(values[~self.desirable]))


Scored = ScoredPairs | ScoredLabels


def with_scores(split: Split, scores: Floats) -> Scored:
    """For a split of one kind, and the scores of its replies."""
    prompts = split.rows.groups[split.indices]
    if not are_pairs(split).any():
        return ScoredLabels(scores, split.fact("words:first").astype(float), split.rows.labels[split.indices], prompts)
    words, replies = (
        np.column_stack([split.fact(f"{name}:first"), split.fact(f"{name}:last")]) for name in ("words", "reply")
    )
    return ScoredPairs(scores.reshape(-1, 2), words.astype(float), replies, prompts)


def _accuracy(scored: Scored, seed: int) -> dict[str, float]:
    won = outcomes(scored.gaps)
    interval = share_interval(won, scored.prompts, seed)
    return {"accuracy": float(won.mean()), "accuracy_low": interval.low, "accuracy_high": interval.high}
