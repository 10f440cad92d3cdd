"""From a function's failure to an error that shows what happened, where, and on which reply."""

import re
import time
from collections.abc import Callable, Sequence

from prefloop.errors import PrefloopError
from prefloop.rewards.base import Reply
from prefloop.rewards.child.process import Failure
from prefloop.rewards.functions.batches import groups
from prefloop.rewards.functions.calling import MODULE
from prefloop.spec.rewards import RewardSpec

Trial = Callable[[Sequence[Reply], float], object]
"""Calls the function on some replies, with that many seconds to load it."""

_SEARCH_SECONDS = 20
_OWN_FRAME = re.compile(rf'^  File "{MODULE}\.py", line (\d+), in .*$(?!\n    )', re.MULTILINE)
_WRONG_FORM = re.compile(
    r"^TypeError: (string indices must|expected string or bytes-like object, got 'list')"
    r"|^AttributeError: 'list' object has no attribute '(l?r?strip|lower|split|splitlines|find|(start|end)swith)'",
    re.MULTILINE,
)
_FORMS = (
    "As in TRL, a completion is a string where its row's prompt is one, and otherwise a list with one message, whose "
    'text is `completion[0]["content"]`.'
)
_AGAIN = "A resumed job runs the same code, so resume if the cause has passed, or else"
_REMEDIES = {
    "raise": f"{_AGAIN} correct it and submit again. Return None for a reply that cannot be scored.",
    "exit": f"{_AGAIN} correct it and submit again. Run what may exit or crash in a subprocess.",
    "hang": f"{_AGAIN} give its slow part a time limit, or raise `{{field}}.timeout_seconds`, and submit again.",
    "memory": f"{_AGAIN} make it use less, or raise `{{field}}.memory_mb`, and submit again.",
    "flood": f"{_AGAIN} make it print less and submit again.",
}


class RewardFailed(PrefloopError):
    code = "reward_failed"


def find_culprits(failure: Failure, replies: Sequence[Reply], trial: Trial) -> Sequence[Reply]:
    """The reply that fails alike by itself or, for a function that needs whole groups, the group. Otherwise all."""
    if failure.kind == "misfit" or len(replies) == 1:
        return replies if failure.index is None else [replies[failure.index]]
    deadline = time.monotonic() + _SEARCH_SECONDS
    for suspects in ([[reply] for reply in replies], groups(replies)):
        for suspect in suspects:
            if (seconds := deadline - time.monotonic()) <= 0:
                return replies
            try:
                trial(suspect, seconds)
            except Failure as again:
                if again.kind == failure.kind and (again.kind != "raise" or again.stack == failure.stack):
                    return suspect
                break
    return replies


def explain(field: str, spec: RewardSpec, failure: Failure, culprits: Sequence[Reply] = ()) -> RewardFailed:
    """Without `culprits`, it failed while it was being loaded."""
    name = f"`{spec.python.function if spec.python else spec.trl}`"
    if failure.kind == "misfit":
        parts = [f"{name} {failure.what} {_where(culprits) if culprits else ''}".rstrip()]
    elif culprits:
        parts = [f"{name} {failure.what}. {_where(culprits)} {_REMEDIES[failure.kind].format(field=field)}"]
    else:
        parts = [f"Loading {name} {failure.what}. {_loading_remedy(field, spec, failure)}"]
    if failure.stack:
        parts.append(_with_source_lines(failure.stack, spec.python.source if spec.python else ""))
    if culprits and _WRONG_FORM.search(failure.stack):
        parts.append(_FORMS)
    if failure.printed:
        parts.append(f"The last that it printed:\n{failure.printed}")
    return RewardFailed("\n".join(parts))


def _loading_remedy(field: str, spec: RewardSpec, failure: Failure) -> str:
    if failure.kind in ("hang", "memory"):
        return _REMEDIES[failure.kind].format(field=field)
    if failure.what in ("raised ModuleNotFoundError", "raised ImportError"):
        return "Only the one file is sent, so put its helpers in it, and have the libraries installed on the workers."
    return f"Correct {f'`{field}.options`' if spec.trl else 'the module'} and submit again."


def _where(culprits: Sequence[Reply]) -> str:
    first = culprits[0]
    if len(culprits) == 1:
        return f"This was on {first.place}, with the reply {first.text[:200]!r}{'…' * (len(first.text) > 200)}."
    places = list(dict.fromkeys(reply.place for reply in culprits))
    more = f" and {len(places) - 3} more rows" if len(places) > 3 else ""
    return f"This was on {len(culprits)} replies, to {', '.join(places[:3])}{more}."


def _with_source_lines(stack: str, source: str) -> str:
    """The stack of a process that was ended has only line numbers."""
    lines = dict(enumerate(re.split(r"\r\n?|\n", source), 1))
    if not stack.startswith('  File "') or "\n    " in stack:
        return stack
    shown = _OWN_FRAME.sub(lambda frame: f"{frame[0]}\n    {lines.get(int(frame[1]), '').strip()[:200]}", stack)
    return f"Traceback (most recent call last):\n{shown}"
