"""A JSON Schema of spec files, for editors."""

from typing import Any

from pydantic import TypeAdapter

from prefloop.spec.data import Repeated
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import AnyJobSpec


class LocalFile(IntakeOptions):
    file: str
    """A file that `prefloop submit` or the Python client uploads, relative to the spec."""


class MixedFile(Repeated, LocalFile):
    pass


_FILE_BESIDE = {"HubDataset": LocalFile, "MixedHubDataset": MixedFile}


def spec_schema() -> dict[str, Any]:
    schema = TypeAdapter(AnyJobSpec).json_schema()
    schema["$defs"] |= {file.__name__: file.model_json_schema() for file in _FILE_BESIDE.values()}
    file_and_function = {"type": "string", "pattern": r".:\w+$", "x-client-only": True}
    schema["$defs"]["RewardSpec"]["properties"]["python"]["anyOf"].insert(0, file_and_function)
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Prefloop job spec"}
    return header | _widened(schema)


def _widened(node: Any) -> Any:
    """Allow a local file wherever a hub data set may stand, and let those two also match a map of named datasets."""
    if isinstance(node, list):
        files = [file.__name__ for hub, file in _FILE_BESIDE.items() if {"$ref": f"#/$defs/{hub}"} in node]
        return [*map(_widened, node), *({"$ref": f"#/$defs/{file}"} for file in files)]
    if isinstance(node, dict):
        return {"anyOf" if key == "oneOf" else key: _widened(value) for key, value in node.items()}
    return node
