"""From a reward's spec to what scores for it."""

from prefloop.rewards.base import Reward
from prefloop.rewards.functions.reward import FunctionReward
from prefloop.rewards.graders.rule import GradedRule
from prefloop.rewards.llm.judge import LlmJudge
from prefloop.rewards.remote import RemoteModel
from prefloop.rewards.rules import Rule
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec


def build_reward(field: str, spec: RewardSpec, settings: Settings) -> Reward:
    """Nothing is started or reached before `connect`. Raises `Forbidden` for what the operator has not allowed."""
    match spec.source:
        case "model":
            return RemoteModel(field, spec, settings)
        case "llm":
            return LlmJudge(field, spec, settings)
        case "python" | "trl":
            return FunctionReward(field, spec, settings)
        case "math" | "json":
            return GradedRule(field, spec)
        case _:
            return Rule(field, spec)
