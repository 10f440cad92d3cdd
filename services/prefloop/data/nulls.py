"""Arrow gives each object every key that any object in its column has, as null. A tool must not gain another's."""

from collections.abc import Iterator
from typing import Any

from prefloop.data.column_names import TEMPLATE_NAMES, normalize

_CALL_NAMES = ("toolcalls", "functioncall")
_TOOL_NAMES = frozenset((*_CALL_NAMES, *TEMPLATE_NAMES["tools"], *TEMPLATE_NAMES["chat_template_kwargs"]))


def without_filling(value: Any, *, inside: bool = False) -> Any:
    """Without the keys that are null in tools and in calls. Elsewhere a null says something, such as `unranked`."""
    if isinstance(value, list):
        return [without_filling(one, inside=inside) for one in value]
    if not isinstance(value, dict):
        return value
    inside = inside or _is_tool_use(value)
    return {
        key: without_filling(one, inside=inside or normalize(str(key)) in _TOOL_NAMES)
        for key, one in value.items()
        if one is not None or not inside
    }


def is_filled(sample: list[dict[str, Any]], *, from_arrow: bool) -> bool:
    """Whether tools or calls may hold such nulls. JSON that `datasets` wrote does, and shows it where none belongs."""
    return any(map(_may_hold_tools if from_arrow else _has_stray_null, _objects(sample)))


def _objects(value: Any) -> Iterator[dict[Any, Any]]:
    pending = [value]
    while pending:
        if isinstance(one := pending.pop(), dict):
            yield one
            pending += one.values()
        elif isinstance(one, list):
            pending += one


def _is_tool_use(value: dict[Any, Any]) -> bool:
    return isinstance(kind := value.get("type"), str) and kind == "tool_use"


def _may_hold_tools(value: dict[Any, Any]) -> bool:
    return {"type", "input"} <= value.keys() or not _TOOL_NAMES.isdisjoint(normalize(str(key)) for key in value)


def _has_stray_null(value: dict[Any, Any]) -> bool:
    if isinstance(properties := value.get("properties"), dict) and None in properties.values():
        return True
    if value.get("type") == "text":
        return value.get("input", "") is None
    return value.get("role") == "user" and value.get("tool_calls", "") is None
