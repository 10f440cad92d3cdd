"""A reward function for verl. It finds the server through PREFLOOP_REWARD_URL and PREFLOOP_API_KEY."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from prefloop.client.scoring import RewardClient
from prefloop.client.transport import ClientSettings
from prefloop.client.trl import RewardFunction
from prefloop.errors import InvalidInput

_PROMPT_KEYS = ("prompt", "raw_prompt", "question")


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    model: str | None = None,
    label: str | None = None,
    normalize: bool = False,
    truncate: bool = False,
    **kwargs: Any,
) -> float:
    """Score one reply. The keyword arguments come from verl's `reward_kwargs`.

    Without `model`, PREFLOOP_REWARD_MODEL names the model, or else the server's default is used.
    `tools` and `chat_template_kwargs` come from `extra_info`, or else from the keyword arguments.
    """
    # A Parquet column gives every row all of its keys, with None for those that the row lacks.
    info = extra_info or {}
    prompts = [info[key] for key in _PROMPT_KEYS if info.get(key) is not None]
    if not prompts:
        raise InvalidInput(
            "verl does not pass the prompt to a reward function. Add it to each row's `extra_info` as `prompt`.",
            param="extra_info",
        )
    columns = {
        name: [kwargs.get(name) if info.get(name) is None else info[name]] for name in ("tools", "chat_template_kwargs")
    }
    return _reward_function(model, label, normalize, truncate)(prompts[:1], [solution_str], **columns)[0]


@cache
def _reward_function(model: str | None, label: str | None, normalize: bool, truncate: bool) -> RewardFunction:
    settings = ClientSettings()
    client = RewardClient(settings.reward_url, settings.key_for(settings.reward_url))
    return RewardFunction(client, model or settings.reward_model, label=label, normalize=normalize, truncate=truncate)
