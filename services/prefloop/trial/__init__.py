"""A trial of a spec's rewards on a few replies, before any training."""

from prefloop.trial.gathering import try_rewards
from prefloop.trial.report import Finding, RewardTrial, TriedReply, TriedReward, TriedRow

__all__ = ["Finding", "RewardTrial", "TriedReply", "TriedReward", "TriedRow", "try_rewards"]
