"""A stored spec without the fields that only repeat a default."""

from copy import deepcopy
from typing import Any

from prefloop.errors import SpecError
from prefloop.spec.kinds import parse_spec


def shorten(spec: dict[str, Any]) -> dict[str, Any]:
    """Each field is left out on trial, since many defaults depend on the job's kind or on other fields."""
    document, meaning = deepcopy(spec), parse_spec(spec).model_dump()

    def means_the_same() -> bool:
        try:
            return parse_spec(document).model_dump() == meaning
        except SpecError:
            return False

    def prune(section: Any) -> None:
        if isinstance(section, list):
            for item in section:
                prune(item)
        elif isinstance(section, dict):
            for field in list(section):
                value = section.pop(field)
                if not means_the_same():
                    section[field] = value
                    prune(value)

    prune(document)
    return _ordered_like(document, parse_spec(spec).model_dump(mode="json"))


def _ordered_like(document: Any, model: Any) -> Any:
    if isinstance(document, dict):
        return {field: _ordered_like(document[field], model[field]) for field in model if field in document}
    return document
