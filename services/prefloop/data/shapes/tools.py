"""Tool definitions, tool calls and template options in any of their spellings, put as chat templates take them."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from prefloop.data.column_names import TEMPLATE_NAMES, normalize
from prefloop.data.limits import DEFAULT_LIMITS
from prefloop.data.records import BadRow, Record, quote
from prefloop.data.shapes.cells import decode
from prefloop.data.shapes.columns import reach
from prefloop.data.shapes.values import is_blank
from prefloop.spec.base import describe_errors
from prefloop.spec.rows import TemplateInputs

_PARTS = {name: part for part, names in TEMPLATE_NAMES.items() for name in names}
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def read_calls(value: Any) -> list[Record]:
    """One call or several, perhaps written out as JSON. Their arguments stay as they are, text or object."""
    value = _decoded(value, "tool call")
    return [_call(_decoded(one, "tool call")) for one in (value if isinstance(value, list) else [value])]


def _call(call: Any) -> Record:
    call = _present(call)
    function = _present(call.get("function", call))
    if not isinstance(name := function.get("name"), str) or not name:
        raise BadRow("invalid_tool", f"The tool call {quote(call)} names no function.")
    arguments: Any = next((function[key] for key in _ARGUMENT_KEYS if key in function), {})
    if "function" in call and "arguments" in function:
        return (call if "type" in call else {"type": "function"} | call) | {"function": function}
    identity = {"id": call["id"]} if "id" in call else {}
    return identity | {"type": "function", "function": {"name": name, "arguments": arguments}}


def _read_tools(value: Any) -> list[Record] | None:
    """None for what defines no tool, such as a list of names."""
    value = _decoded(value, "list of tools")
    tools = [_tool(_decoded(one, "tool")) for one in (value if isinstance(value, list) else [value])]
    return list(filter(None, tools)) if all(tools) and any("function" in one for one in filter(None, tools)) else None


def _tool(given: Any) -> Record | None:
    tool = _present(given)
    if isinstance(function := tool.get("function"), dict):
        return given if isinstance(function.get("name"), str) else None
    schema = next((key for key in _SCHEMA_KEYS if key in tool), None)
    if not isinstance(tool.get("name"), str) or not (schema or "description" in tool):
        return tool if "type" in tool else None  # one that is built into the model
    function = {"parameters" if key == schema else key: one for key, one in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _read_options(value: Any) -> Record | None:
    value = _decoded(value, "`chat_template_kwargs`")
    return _present(value) if isinstance(value, dict) else None


def _present(value: Any) -> Record:
    return {key: one for key, one in value.items() if one is not None} if isinstance(value, dict) else {}


def _decoded(value: Any, what: str) -> Any:
    if not isinstance(value, str) or "{" not in value or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        value = decode(value)
        json.dumps(value)  # Python's literals include sets and bytes
    except (ValueError, TypeError, RecursionError):
        raise BadRow("invalid_tool", f"Its {what} is not valid JSON.") from None
    if DEFAULT_LIMITS.is_too_deep(value):
        raise BadRow("invalid_tool", f"Its {what} has lists or objects over {DEFAULT_LIMITS.nesting} deep.")
    return value


class TemplateReader:
    """Moves a record's tools and template options out of its other columns. Any record may be the first with some."""

    def __init__(self, given: dict[str, str], refused: set[str], prompt_column: str) -> None:
        self.columns: dict[str, str] = {}
        """The column in which each part was first found."""
        self._given = {part: column for part, column in given.items() if part in TEMPLATE_NAMES}
        self._settled = refused | self._given.keys()
        self._prompt_column = prompt_column
        self._parent = prompt_column.rpartition(".")[0]
        self._unread: dict[str, str] = {}
        self._others: set[str] = set()

    def take(self, record: Record, fields: Record, meta: Record) -> TemplateInputs | None:
        if self._others.issuperset(meta) and not (self._given or self._parent or type(fields.get("prompt")) is dict):
            return None
        if len(self._others) < 1000:
            self._others.update(name for name in meta if normalize(name) not in _PARTS)
        found: Record = {}
        for part, column, value in list(self._candidates(record, fields, meta)):
            if part in found or is_blank(value) or value in ({}, "[]", "{}", "null"):
                continue
            read = _read_tools(value) if part == "tools" else _read_options(value)
            if read is None and part in self._given:
                raise BadRow("invalid_tool", f"Its {quote(column)} is {quote(value)}, which cannot be its `{part}`.")
            if read is None:
                self._unread.setdefault(part, column)
            elif read:
                found[part] = read
                self.columns.setdefault(part, column)
                meta.pop(column, None)
        try:
            return TemplateInputs(**found) if found else None
        except ValidationError as error:
            raise BadRow("invalid_template_options", describe_errors(error.errors())[0]) from None

    def _candidates(self, record: Record, fields: Record, meta: Record) -> Iterator[tuple[str, str, Any]]:
        yield from ((part, column, reach(record, column)) for part, column in self._given.items())
        # OpenAI's preference format has the tools beside the messages, in one object.
        holders = [("", meta), (f"{self._prompt_column}.", fields.get("prompt"))]
        holders += [(f"{self._parent}.", reach(record, self._parent))] if self._parent else []
        for prefix, holder in holders:
            for name in holder if isinstance(holder, dict) else ():
                if (part := _PARTS.get(normalize(str(name)))) and part not in self._settled:
                    yield part, f"{prefix}{name}", holder[name]  # type: ignore[index]

    def notes(self) -> list[str]:
        expected = {"tools": "a list of JSON schemas, each with a name", "chat_template_kwargs": "an object"}
        return [
            f"The model will not see {quote(column)} in rows where it is not {expected[part]}."
            for part, column in self._unread.items()
        ]
