"""A reward function for TRL's GRPO and RLOO trainers."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Unpack

from prefloop.client.scoring import RewardClient, ScoreOptions
from prefloop.spec.scoring import sent_message, usable_template_inputs

Text = str | Sequence[Mapping[str, Any]]


class RewardFunction:
    """Give it as `reward_funcs`. The first call pins the version, so publishing a new one leaves a run as it was."""

    def __init__(self, client: RewardClient, model: str | None = None, **options: Unpack[ScoreOptions]) -> None:
        self.model = model
        self._client = client
        self._options = options
        # TRL logs each reward under its function's name.
        self.__name__ = re.sub(r"\W", "_", (model or "prefloop").rpartition("/")[2])

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **kwargs: Any) -> list[float]:
        """TRL passes the dataset's other columns too, of which `tools` and `chat_template_kwargs` are read."""
        columns = (kwargs.get(name) or [None] * len(prompts) for name in ("tools", "chat_template_kwargs"))
        inputs = [
            _score_input(prompt, completion) | _template_inputs(tools, options)
            for prompt, completion, tools, options in zip(prompts, completions, *columns, strict=True)
        ]
        answer = self._client.score(self.model, inputs, **self._options)
        self.model = answer.model or self.model
        if answer.usage.responses_cut:
            warnings.warn(f"Some completions are too long for {answer.model}: their ends go unscored.", stacklevel=2)
        if answer.usage.unwritten:
            message = f"The chat template of {answer.model} leaves out tools or reasoning, which so go unscored."
            warnings.warn(message, stacklevel=2)
        return answer.scores


def _score_input(prompt: Text, completion: Text) -> dict[str, Any]:
    if isinstance(completion, str):
        return {"prompt": prompt if isinstance(prompt, str) else _messages(prompt), "response": completion}
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else _messages(prompt)
    reply = _messages(completion)
    while reply and reply[-1]["role"] == "tool":  # the rollout ended before the policy had read these
        reply.pop()
    return {"messages": [*turns, *reply]}


def _messages(turns: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    # A turn that only calls a tool has no content.
    return [sent_message(_plain(turn) | {"content": turn.get("content") or ""}) for turn in turns]


def _template_inputs(*cells: Any) -> dict[str, Any]:
    tools, options = (_plain(_decoded(cell)) for cell in cells)
    if isinstance(options, dict):  # Arrow gives every row every key that any of them has, as null
        options = {name: value for name, value in options.items() if value is not None}
    return {name: value for name, value in usable_template_inputs(tools, options).items() if value}


def _decoded(cell: Any) -> Any:
    """Datasets often hold tools as JSON text, since their schemas have no one Arrow type."""
    with suppress(ValueError):
        return json.loads(cell) if isinstance(cell, str) else cell
    return None


def _plain(value: Any) -> Any:
    """verl reads Parquet through pandas, which makes an array of each list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
