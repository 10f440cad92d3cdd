"""The points of a sweep, and what must differ between their specs."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from prefloop.errors import InvalidInput, SpecError
from prefloop.terminal import clipped

MOST_POINTS = 64

Grid = Mapping[str, Sequence[Any]]
"""The values to try, by the dotted path of their field."""
Point = dict[str, Any]

_LONGEST_STEM = 87  # with "-sweep-64", the longest name
_LONGEST_VALUE = 60


def grid_points(grid: Grid) -> list[Point]:
    """Every combination, with the last field changing fastest."""
    if not grid:
        raise SpecError("A sweep needs a field to vary, like {'train.learning_rate': [1e-4, 3e-4]}.")
    for path, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise SpecError(f"{path}: Give a list of one or more values to try.", param=path)
    if (size := math.prod(map(len, grid.values()))) > MOST_POINTS:
        raise SpecError(f"This grid has {size:,} points, and a sweep at most {MOST_POINTS}. Try fewer values.")
    for path, values in grid.items():
        for first, second in itertools.combinations(values, 2):
            if first == second:
                raise SpecError(f"{path}: {short_value(first)} is listed twice. Remove one.", param=path)
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def short_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return clipped(text, _LONGEST_VALUE)


def describe_point(point: Point) -> str:
    return " ".join(f"{path}={short_value(value)}" for path, value in point.items())


@contextmanager
def at_point(point: Point) -> Iterator[None]:
    """A refusal says which point of a sweep it is about."""
    try:
        yield
    except InvalidInput as error:
        if not point:
            raise
        message = f"With {describe_point(point)}: {error.message} Nothing was queued."
        raise type(error)(message, param=error.param, code=error.code) from None


def kept_apart(documents: list[Mapping[str, Any]], grid: Grid) -> list[Mapping[str, Any]]:
    """For specs that have been checked. Without this, a name or a repository would mean whichever job ends last."""
    shipped, pushed = set(), set()
    for document in documents if len(documents) > 1 else []:
        if (promote := document.get("promote")) and dict(promote).get("when") == "always":
            if (alias := (_name(document), dict(promote)["alias"])) in shipped:
                raise SpecError(
                    "promote.when: With `always`, a sweep would ship whichever job ends last. Use `better`, or set "
                    "`promote` to null and choose with `prefloop jobs compare`.",
                    param="promote.when",
                )
            shipped.add(alias)
        if push := document.get("push_to_hub"):
            if (repo := dict(push)["repo"]) in pushed:
                raise SpecError(
                    f"push_to_hub: The jobs of a sweep would overwrite each other in {repo}. Set `push_to_hub` to "
                    "null, and push the best with `prefloop models push`.",
                    param="push_to_hub",
                )
            pushed.add(repo)
    # An alias belongs to a name, so a job that may move one has to keep its own.
    return [
        each if "name" in grid or each.get("promote") else {**each, "name": f"{_name(each)[:_LONGEST_STEM]}-sweep-{n}"}
        for n, each in enumerate(documents, 1)
    ]


def _name(document: Mapping[str, Any]) -> str:
    return str(document.get("name") or document["kind"].replace("_", "-"))
