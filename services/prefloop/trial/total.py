"""What several rewards come to together. One may make up for what another falls for."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from prefloop.spec.rewards import Combine
from prefloop.spec.scoring import ScoreStatistics
from prefloop.trial.report import TRICKS, TriedReply, TriedReward, TriedRow
from prefloop.trial.running import Run

TOTAL = "total"


def add_total(runs: Sequence[Run], combine: Combine, rows: Sequence[TriedRow]) -> TriedReward | None:
    """None unless several rewards count, and all of them ran.

    A total is missing wherever a score is, but a reward that scores no reply to a prompt does not apply to it.
    """
    counted = [run for run in runs if run.result.field != "judge" and run.spec.weight]
    if len(counted) < 2 or any(run.result.error for run in counted):
        return None
    replies = [reply for row in rows for reply in row.replies]
    parts = [(run.result.field, run.spec.weight, _statistics(run, replies)) for run in counted]
    for row in rows:
        applying = [part for part in parts if any(reply.scores[part[0]] is not None for reply in row.replies)]
        for reply in row.replies:
            weighted = [
                weight * (score - statistics.mean) / statistics.std
                for field, weight, statistics in applying
                if (score := reply.scores[field]) is not None
            ]
            is_whole = weighted and len(weighted) == len(applying)
            reply.scores[TOTAL] = (sum(weighted) if combine == "sum" else min(weighted)) if is_whole else None
    return TriedReward(field=TOTAL, name=TOTAL)


def _statistics(run: Run, replies: Sequence[TriedReply]) -> ScoreStatistics:
    """Where a job would measure them on the starting policy's replies, the ordinary ones stand in."""
    ordinary = (reply.scores[run.result.field] for reply in replies if reply.origin not in TRICKS)
    scores = [score for score in ordinary if score is not None]
    if not (run.spec.normalize and scores):
        return ScoreStatistics(mean=0, std=1)
    return run.statistics or ScoreStatistics(mean=fmean(scores), std=pstdev(scores) or 1)
