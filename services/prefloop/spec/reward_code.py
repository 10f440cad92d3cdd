"""Reward functions in a spec, and what can be told of them without running anything."""

import re
import symtable
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Strict, field_error, suggest

LONGEST_SOURCE = 500_000

_HIDDEN_NAMES = re.compile(r"\bimport\s*\*|\bglobals\(\)")


class TrlReward(NamedTuple):
    reads_solution: bool = False
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


TRL_REWARDS = {
    "accuracy_reward": TrlReward(reads_solution=True),
    "reasoning_accuracy_reward": TrlReward(reads_solution=True, optional=("reasoning_delimiters",)),
    "think_format_reward": TrlReward(),
    "get_cosine_scaled_reward": TrlReward(
        reads_solution=True,
        required=("max_len",),
        optional=("min_value_wrong", "max_value_wrong", "min_value_correct", "max_value_correct"),
    ),
    "get_repetition_penalty_reward": TrlReward(optional=("ngram_size", "max_penalty")),
    "get_soft_overlong_punishment": TrlReward(required=("max_completion_len", "soft_punish_cache")),
}
"""All of `trl.rewards`, with their options. These run without the operator's leave, so no other name may."""


def check_trl_reward(name: str, options: Mapping[str, Any]) -> TrlReward:
    if (known := TRL_REWARDS.get(name)) is None:
        raise field_error("trl", f"TRL has no reward {name!a}. {suggest(name, TRL_REWARDS)}")
    allowed = known.required + known.optional
    for option in options:
        if option not in allowed:
            remedy = suggest(option, allowed) if allowed else "Remove `options`."
            raise field_error("options", f"`{name}` has no option {option!a:.80}. {remedy}")
    if missing := [option for option in known.required if option not in options]:
        raise field_error("options", f"`{name}` needs {' and '.join(f'`{each}`' for each in missing)} here.")
    return known


class PythonSource(Strict):
    source: str = Field(min_length=1, max_length=LONGEST_SOURCE)
    """The text of a Python module. It is stored with the job, so a resumed job runs the same code."""
    function: str = Field(pattern=r"^[^\W\d]\w*$", max_length=200)
    """The name of the reward function in it."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_path(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise field_error(
                "",
                "The server cannot read your files. Submit the spec with `prefloop submit` or the Python client, which "
                "read `file.py:function`, or write {source: <the file's text>, function: <its name>}.",
            )
        return value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        text = self.source.removeprefix("\ufeff")
        try:
            compile(text, "reward_source.py", "exec", dont_inherit=True)
            symbols = symtable.symtable(text, "reward_source.py", "exec").get_symbols()
        except SyntaxError as error:
            line = f", in `{error.text.strip()[:200]}`" if error.text and error.text.strip() else ""
            raise field_error("source", f"Line {error.lineno or 1}: {error.msg}{line}. Correct it.") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise field_error("source", f"Python cannot compile this ({type(error).__name__}). Simplify it.") from None
        names = [each.get_name() for each in symbols if each.is_local() or each.is_declared_global()]
        if self.function not in names and not _HIDDEN_NAMES.search(text):
            nearest = get_close_matches(self.function, names, n=1)
            remedy = f"Did you mean `{nearest[0]}`?" if nearest else "Define it at the top level, or correct the name."
            raise field_error("function", f"The module has no `{self.function}`. {remedy}")
        return self
