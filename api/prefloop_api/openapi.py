"""OpenAPI descriptions of the two bodies that routes read themselves: a spec and an upload."""

from typing import Any

from pydantic import TypeAdapter

from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import AnyJobSpec

DESCRIPTION = (
    "Upload preference data, train reward models and policies on it, and fetch what they publish. "
    "Scoring is the reward server's work, and it has a page like this one."
)

_PAIRS = {"hub": "Anthropic/hh-rlhf", "split": "train", "max_rows": 200}
_POLICY = {"base": "distilbert/distilgpt2", "lora": {"r": 16, "alpha": 32}}
_SENTIMENT = {"model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "label": "POSITIVE"}

# Each runs as it stands, on a CPU: its models and data come from the hub.
SPEC_EXAMPLES: dict[str, dict[str, Any]] = {
    "reward_model": {
        "summary": "A reward model",
        "value": {
            "kind": "reward_model",
            "name": "helpful-rm",
            "model": {"base": "sentence-transformers/all-MiniLM-L6-v2"},
            "data": {"train": _PAIRS, "max_length": 256},
            "train": {"batch_size": 8, "learning_rate": 1e-4},
        },
    },
    "ppo": {
        "summary": "PPO against a sentiment classifier",
        "value": {
            "kind": "ppo",
            "name": "cheerful",
            "model": _POLICY,
            "data": {"train": _PAIRS, "max_length": 64},
            "rewards": [_SENTIMENT],
            "generation": {"max_new_tokens": 16},
            "train": {"max_steps": 10, "learning_rate": 4e-4},
        },
    },
    "kto": {
        "summary": "KTO",
        "value": {"kind": "kto", "name": "helpful", "model": _POLICY, "data": {"train": _PAIRS, "max_length": 256}},
    },
    "evaluate": {
        "summary": "Evaluate the reward model of the first example",
        "value": {"kind": "evaluate", "model": {"base": "helpful-rm"}, "data": {"eval": _PAIRS | {"split": "test"}}},
    },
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
