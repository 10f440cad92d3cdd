"""From the text of a spec, in JSON or YAML, to plain values."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import yaml

from prefloop.errors import SpecError

MAX_SPEC_BYTES = 2**20

_MAX_VALUES = 50_000
_MAX_DEPTH = 20
UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MAX_VALUES:  # up to PyYAML 6.0.3, merges of merges double at every level
            raise _too_large()


# `name: 2025-01-31` is a name, not a date.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_document(content: bytes) -> Any:
    """A repeated key is refused, where parsers would silently keep the last."""
    if len(content) > MAX_SPEC_BYTES:
        raise _too_large()
    try:
        try:
            document = json.loads(content, object_pairs_hook=_json_object)
        except ValueError:
            document = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpecError(f"The spec is not valid YAML or JSON{place}: {error.problem}.") from error
    except RecursionError as error:
        raise _too_large() from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML's constructors raise all of these for a tag that does not suit its value, like `!!bool x`.
        raise SpecError(f"The spec is not valid YAML or JSON in UTF-8: {error!s:.200}.") from error
    _check_values(document)
    return document


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


def _refuse_repeats(keys: Iterable[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise SpecError(f"The key {key[:80]!a} appears twice in one mapping. Merge the two.")
        seen.add(key)


def _check_values(document: Any) -> None:
    """Bounded, since a few YAML aliases can stand for billions of values."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), document)]
    count = 0
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict | list):
            count += len(value)
            if count > _MAX_VALUES or len(path) > _MAX_DEPTH:
                raise _too_large()
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                _check_scalar(path, key)
                pending.append(((*path, str(key)), child))
        else:
            _check_scalar(path, value)


def _check_scalar(path: tuple[str, ...], value: Any) -> None:
    if isinstance(value, str) and UNSTORABLE.search(value):
        problem = "This holds a NUL or half of a surrogate pair. Remove it."
    elif (isinstance(value, int) and abs(value) >= 2**63) or (isinstance(value, float) and not math.isfinite(value)):
        problem = "This number is out of range."
    elif not isinstance(value, str | int | float | None):
        problem = "Write this as text, a number, a list or a mapping."
    else:
        return
    field = ".".join(path)
    raise SpecError(f"{field}: {problem}" if field else problem, param=field or None)


def _too_large() -> SpecError:
    return SpecError("This is too large or too deeply nested for a spec. Data goes in a dataset, which the spec names.")
