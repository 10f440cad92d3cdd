"""Whether a job's rewards and its judge can score its replies, and whether the judge is a second opinion."""

from collections.abc import Mapping

from prefloop.checks.fields import under
from prefloop.errors import DataError, ModelError
from prefloop.rendering.loading import load_renderer
from prefloop.rewards.rules import column_names
from prefloop.settings import Settings
from prefloop.spec.base import suggest
from prefloop.spec.jobs import JobSpec
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Row
from prefloop.storage.heads import require_label, require_reward_model
from prefloop.storage.model_source import CONFIG_FILE, ModelSource
from prefloop.storage.sources import model_stack


def check_reward_model(field: str, reward: RewardSpec, source: ModelSource, settings: Settings) -> None:
    """The two questions that the reward server asks when a job connects."""
    with under(f"{field}.model"):
        head = require_reward_model(source, settings)
    with under(f"{field}.label"):
        require_label(source, settings, head, reward.label)


def check_reward_renderer(source: ModelSource, settings: Settings) -> str | None:
    """Read its config and tokenizer as the reward server does. Returns the reason, where only that server can."""
    try:
        load_renderer(source, settings)
    except ModelError:
        configs = (CONFIG_FILE, "tokenizer_config.json")
        if not any("auto_map" in level.json(name) for level in model_stack(source, settings) for name in configs):
            raise
        return (
            f"{source.name} brings code of its own, which the reward server runs only for a model in "
            "PREFLOOP_REWARD_PUBLIC_MODELS. Its tokenizer could not be loaded without that."
        )
    return None


def no_answer(field: str, column: str, row: Row, place: str) -> DataError:
    """For a reward with a `column`. `place` is where the row lies, such as "line 2 of data.train"."""
    names = column_names(row, nested="." in column)
    remedy = suggest(column, names) if names and column not in names else "Give each row one."
    return DataError(
        f"{field}.column: {place[0].upper()}{place[1:]} has no value in the column {column!a}. {remedy}",
        param=f"{field}.column",
    )


def judge_warning(spec: JobSpec, pinned: Mapping[str, str | None]) -> str | None:
    """`pinned` gives, by field, the exact model where that is known: `rm` and `rm@2` may be one."""
    rewards = dict(spec.reward_specs())
    if (judge := rewards.pop("judge", None)) is None:
        return None
    for field, reward in rewards.items():
        same_output = reward.label == judge.label or None in (reward.label, judge.label)
        if reward.weight and same_output and _source(reward, pinned.get(field)) == _source(judge, pinned.get("judge")):
            return (
                f"judge: It is also {field}, which the policy is trained to please. Its figures will flatter the "
                "policy, and cannot reveal reward hacking. Name a judge that is none of the rewards."
            )
    return None


def _source(reward: RewardSpec, pinned: str | None) -> tuple[object, ...]:
    url = reward.url and reward.url.rstrip("/")
    rule = reward.source, reward.target_length, reward.pattern, reward.column, reward.json_schema
    code = reward.python, reward.trl, reward.options or None
    return url, pinned or reward.model or reward.llm, reward.rubric, rule, code
