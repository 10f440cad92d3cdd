"""What the forms offer, taken from the definitions that check their answers."""

from typing import Any, get_args

from prefloop.settings import Settings
from prefloop.spec.intake import PART_GROUPS, IntakeOptions
from prefloop.spec.reward_code import TRL_REWARDS
from prefloop.spec.rewards import BELONGS_TO, NEEDS, RewardSpec, Source

# The field that names each kind of reward that is not a rule. A `url` alone is a source of `model` scores.
_TITLES = {
    "model": "Reward model",
    "llm": "LLM judge",
    "url": "Outside scorer",
    "python": "Python function",
    "trl": "One of TRL's rewards",
}
# A spec may give these to any reward, but only some read them.
_READ_BY = {"match": {"match"}, "wait_seconds": {"model", "llm"}}


def reading_choices() -> dict[str, Any]:
    """The parts that a file's columns can play, and the schema of each other option."""
    options = IntakeOptions.model_json_schema()["properties"]
    return {"parts": PART_GROUPS, "options": {name: schema for name, schema in options.items() if name != "columns"}}


def reward_choices(settings: Settings) -> dict[str, Any]:
    """`kinds` has each kind's title, the field that names it, the fields that it needs, and all that it takes."""
    rules = [source for source in get_args(Source) if source not in _TITLES]
    forbidden = {
        "python": not settings.allow_reward_code and "This server does not run reward code.",
        "url": not settings.allowed_reward_urls and "This server allows no outside address.",
    }
    return {
        "kinds": {name: _reward_kind(name) | {"forbidden": forbidden.get(name)} for name in (*_TITLES, *rules)},
        "trl": list(TRL_REWARDS),
        "urls": settings.allowed_reward_urls,
    }


def _reward_kind(name: str) -> dict[str, Any]:
    source, named_by = "model" if name == "url" else name, name if name in _TITLES else "rule"
    owners = {each: {each} for each in (*_TITLES, "rule")} | BELONGS_TO | _READ_BY
    fields = [
        field.alias or key
        for key, field in RewardSpec.model_fields.items()
        if source in owners.get(key, {source}) and (name, key) != ("model", "url")
    ]
    needs = [field for field in (named_by, NEEDS.get(source)) if field in fields]
    return {"title": _TITLES.get(name, f"Rule: {name}"), "named_by": named_by, "needs": needs, "fields": fields}
