"""Changing a spec's fields by their dotted paths."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from prefloop.errors import SpecError
from prefloop.spec.kinds import KINDS

_MOST_PARTS = 20


def with_overrides(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """A copy that shares all that is unchanged, such as rows. A section that the spec lacks is added."""
    for path, value in overrides.items():
        parts = path.split(".")
        if not all(parts) or len(parts) > _MOST_PARTS:
            raise SpecError(f"{path!a:.80} is no path of a field. Write it like `train.learning_rate`.")
        document = _replaced(document, parts, 0, value)
    return document


def _replaced(section: Any, parts: list[str], depth: int, value: Any) -> Any:
    if depth == len(parts):
        return value
    part, parent, path = parts[depth], ".".join(parts[:depth]), ".".join(parts)
    is_index = part.isdecimal() and len(part) < 10
    if isinstance(section, Mapping):
        return {**section, part: _replaced(section.get(part), parts, depth + 1, value)}
    if section is None and not is_index:
        return {part: _replaced(None, parts, depth + 1, value)}
    if isinstance(section, list | tuple) and section:
        if is_index and (place := int(part)) < len(section):
            return [*section[:place], _replaced(section[place], parts, depth + 1, value), *section[place + 1 :]]
        problem = f"`{parent}` is a list. Name one of its items, from `{parent}.0` to `{parent}.{len(section) - 1}`."
    else:
        problem = f"The spec has no {'list' if is_index else 'section'} at `{parent}`. Set `{parent}` as a whole."
    raise SpecError(f"{path:.200}: {problem}", param=path)


def with_nearest_path(error: SpecError, kind: Any, paths: list[str]) -> SpecError:
    """Where one of `paths` is unknown, the error with the nearest from any section, and not only from its own."""
    wrong = next((path for path in paths if f"{path}.".startswith(f"{error.param}.")), None)
    if wrong is None or not error.message.startswith(f"{error.param}: Unknown field."):
        return error
    known = list(_field_paths(KINDS[kind].spec, ""))
    elsewhere = [path for path in known if path.rpartition(".")[2] == wrong.rpartition(".")[2]]
    if elsewhere:
        nearest = difflib.get_close_matches(wrong, elsewhere, n=1, cutoff=0)
    elif "Use one of" in error.message:
        nearest = difflib.get_close_matches(wrong, known, n=1, cutoff=0.75)
    else:
        return error  # its own section has a remedy
    return SpecError(f"{wrong}: Unknown field. Did you mean `{nearest[0]}`?", param=wrong) if nearest else error


def _field_paths(annotation: Any, prefix: str) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (path := prefix + (field.alias or name))
            yield from _field_paths(field.annotation, f"{path}.")
    elif get_origin(annotation) is not dict:
        for inner in get_args(annotation):
            yield from _field_paths(inner, f"{prefix}0." if get_origin(annotation) is list else prefix)
