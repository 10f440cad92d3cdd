"""OpenAPI descriptions of the two bodies that routes read themselves: a spec and an upload."""

import json
from typing import Any

from pydantic import TypeAdapter

from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import KINDS, AnyJobSpec
from prefloop_api.dashboard.files import FOLDER

DESCRIPTION = (
    "Upload preference data, train reward models and policies on it, and fetch what they publish. "
    "Scoring is the reward server's work, and it has a page like this one."
)

_PAIRS = {"hub": "Anthropic/hh-rlhf", "split": "train", "max_rows": 200}
_SENTIMENT = {"model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "label": "POSITIVE"}


def _runnable(kind: str, example: dict[str, Any]) -> dict[str, Any]:
    """One of the dashboard's examples, with data and rewards from the hub in place of a person's own."""
    data = {"train": _PAIRS} if KINDS[kind].makes else {"eval": _PAIRS | {"split": "test"}}
    rewards = {"rewards": [_SENTIMENT]} if "rewards" in example else {}
    return {"kind": kind} | example | {"data": example["data"] | data} | rewards


# The examples of the other routes, and of the reward server's, score with `helpful-rm`.
_EXAMPLES = json.loads((FOLDER / "examples.json").read_text().replace("my-reward-model", "helpful-rm"))
SPEC_EXAMPLES: dict[str, dict[str, Any]] = {
    kind: {"summary": KINDS[kind].summary, "value": _runnable(kind, example)} for kind, example in _EXAMPLES.items()
}

_SPEC = {"$ref": "#/components/schemas/JobSpec"}
SPEC_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": _SPEC, "examples": SPEC_EXAMPLES},
            "application/yaml": {"schema": _SPEC},
        },
    }
}

# An empty default keeps the OpenAPI page from filling each field in with the word "string".
_FORM_FIELDS = {
    "file": {"type": "string", "format": "binary"},
    "name": {"type": "string", "default": "", "description": "Left out: the file's name."},
} | {
    name: {"type": "string", "default": "", "description": field.description}
    for name, field in IntakeOptions.model_fields.items()
}
UPLOAD_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "required": ["file"], "properties": _FORM_FIELDS}}
        },
    }
}


def spec_components() -> dict[str, Any]:
    schema = TypeAdapter(AnyJobSpec).json_schema(ref_template="#/components/schemas/{model}")
    return {**schema.pop("$defs"), "JobSpec": schema}
