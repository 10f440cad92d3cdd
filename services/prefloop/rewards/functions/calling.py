"""In the child: load a function, call it as TRL's trainers do, and check what it gives back."""

import asyncio
import importlib
import inspect
import io
import math
import reprlib
import statistics
import sys
import tokenize
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from prefloop.rewards.child.answering import Misfit

MODULE = "reward_source"

_LONGEST_NOTE = 2000
_MOST_NAMES = 50


def load_source(source: str, function: str, options: dict[str, Any]) -> "Caller":
    """As a real module in the working folder, so that tracebacks, `pickle` and `multiprocessing` find it."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
    Path(f"{MODULE}.py").write_text(source.removeprefix("\ufeff"), encoding, errors="backslashreplace")
    sys.path.insert(0, str(Path.cwd()))
    found = getattr(importlib.import_module(MODULE), function, None)
    if inspect.isclass(found):
        raise Misfit(f"is a class. Make an instance, like `score = {function}()`, and name that.")
    if not callable(found):
        raise Misfit("is no function of its module. Define it at the top level, or correct the name.")
    return Caller(found, options)


def load_trl(name: str, options: dict[str, Any]) -> "Caller":
    found = getattr(importlib.import_module("trl.rewards"), name)
    return Caller(found(**options), {}) if name.startswith("get_") else Caller(found, options)


class Caller:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        # A decorator may well turn a function of one reply into one of a batch, so only the outermost counts.
        self._parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        # One loop for all calls, since a client that the module holds is bound to the loop that first used it.
        self._runner = asyncio.Runner()

    def __call__(self, columns: dict[str, Any], batch: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
        count, logs = len(batch["completions"]), _Logs()
        hooks = {"trainer_state": SimpleNamespace(**state), "log_extra": logs.extra, "log_metric": logs.metric}
        returned = self._function(**self._taken(columns | batch | hooks | self._options, list(columns)))
        if inspect.isawaitable(returned):
            returned = self._runner.get_loop().run_until_complete(returned)
        return {"scores": _scores(returned, count), "notes": logs.notes(count), "means": logs.means()}

    def _taken(self, offered: dict[str, Any], columns: list[str]) -> dict[str, Any]:
        named = [each for each in self._parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        for parameter in named:
            if parameter.default is parameter.empty and parameter.name not in offered:
                nearest = get_close_matches(parameter.name, offered, n=1)
                raise Misfit(
                    f"takes `{parameter.name}`, which is no column of these rows. It can have `prompts`, `completions`"
                    f" and, as a list, each column: {', '.join(columns[:_MOST_NAMES]) or 'there are none'}. "
                    + (f"Did you mean `{nearest[0]}`?" if nearest else "Add the column, or set it in `options`."),
                    index=0,
                )
        if any(each.kind is each.VAR_KEYWORD for each in self._parameters):
            return offered
        names = {each.name for each in named} | self._options.keys()
        return {name: value for name, value in offered.items() if name in names}


class _Logs:
    def __init__(self) -> None:
        self._notes: dict[str, list[str | float | None]] = defaultdict(list)
        self._metrics: dict[str, list[float]] = defaultdict(list)

    def extra(self, column: str, values: Iterable[Any]) -> None:
        self._notes[_text(column)].extend(map(_note, values))

    def metric(self, name: str, value: float) -> None:
        if math.isfinite(value := float(value)):
            self._metrics[_text(name)].append(value)

    def notes(self, count: int) -> dict[str, list[str | float | None]]:
        for column, values in self._notes.items():
            if len(values) != count:
                raise Misfit(
                    f"gave `log_extra` {len(values)} values of `{column}` for {count} completions. Give one for each."
                )
        return self._notes

    def means(self) -> dict[str, float]:
        return {name: statistics.mean(values) for name, values in self._metrics.items()}


def _scores(returned: Any, count: int) -> list[float | None]:
    if callable(returned):
        raise Misfit("returned a function. Make that at the top level, like `score = get_reward(…)`, and name it.")
    is_scalar = not isinstance(returned, Iterable) or getattr(returned, "ndim", None) == 0
    if is_scalar or isinstance(returned, str | bytes | Mapping | set):
        raise Misfit(f"returned {reprlib.repr(returned)}. Return a list with one number for each completion.")
    values = list(returned)
    if len(values) != count:
        raise Misfit(f"returned {len(values)} scores for {count} completions. Return one for each, in order.")
    scores: list[float | None] = []
    for index, value in enumerate(values):
        score = math.nan if value is None else _number(value)
        if score is None or math.isinf(score):
            remedy = "Return a finite number for each completion, or None where there is no score."
            raise Misfit(f"returned {reprlib.repr(value)} as a score. {remedy}", index)
        scores.append(None if math.isnan(score) else score)
    return scores


def _number(value: Any) -> float | None:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            return float(value.item() if hasattr(value, "item") else value)
    return None


def _note(value: Any) -> str | float | None:
    if (number := _number(value)) is not None:
        return number if math.isfinite(number) else None
    return None if value is None else _text(value)


def _text(value: Any) -> str:
    return str(value)[:_LONGEST_NOTE].encode(errors="replace").decode()
