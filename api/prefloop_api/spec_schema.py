"""A JSON Schema of spec files, for editors."""

from typing import Any

from pydantic import TypeAdapter

from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import AnyJobSpec


class LocalFile(IntakeOptions):
    file: str
    """A file that `prefloop submit` or the Python client uploads, relative to the spec."""


def spec_schema() -> dict[str, Any]:
    schema = TypeAdapter(AnyJobSpec).json_schema()
    schema["$defs"]["LocalFile"] = LocalFile.model_json_schema()
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Prefloop job spec"}
    return header | _widened(schema)


def _widened(node: Any) -> Any:
    """Allow a local file wherever a hub data set may stand, and let those two also match a map of named datasets."""
    if isinstance(node, list):
        branches = [_widened(branch) for branch in node]
        return [*branches, {"$ref": "#/$defs/LocalFile"}] if {"$ref": "#/$defs/HubDataset"} in node else branches
    if isinstance(node, dict):
        return {"anyOf" if key == "oneOf" else key: _widened(value) for key, value in node.items()}
    return node
