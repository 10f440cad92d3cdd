"""Write docs/reference/spec.md and docs/spec.schema.json from the spec's models."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefloop.spec.kinds import KINDS
from prefloop_api.spec_schema import spec_schema

DOCS = Path(__file__).parents[1] / "docs"

Schema = dict[str, Any]

_INTRODUCTION = """\
# Spec reference

<!-- Written by scripts/make_spec_reference.py. Change the models in prefloop.spec, and run it again. -->

A spec is YAML or JSON. `kind`, `model.base` and `data.train` (and, for PPO and GRPO, `rewards`) are enough; an
`evaluate` job needs `model.base` and `data.eval`. A job's stored `spec` shows every default that it got.

Editors can check a spec against [spec.schema.json](../spec.schema.json). For YAML, start the file with
`# yaml-language-server: $schema=PATH/spec.schema.json`.
"""

_OWN_SECTIONS = {
    field.annotation.__name__: name for name, kind in KINDS.items() if (field := kind.spec.model_fields.get(name))
}
_SECTIONS = {
    "ModelSpec": "model",
    "LoraSpec": "model.lora",
    "TrainingData": "data",
    "EvaluationData": "data, in an evaluate job",
    "HubDataset": "A hub data set",
    "LocalFile": "A local file",
    "FeedbackSource": "Feedback",
    "Mix": "A mix",
    "MixedDataset": "A dataset in a mix",
    "TrainSpec": "train",
    "EvaluationSpec": "evaluation",
    **_OWN_SECTIONS,
    "RewardSpec": "A reward or a judge",
    "PythonSource": "A Python function",
    "GenerationSpec": "generation",
    "ResourcesSpec": "resources",
    "WandbSpec": "wandb",
    "HubPushSpec": "push_to_hub",
    "PromoteSpec": "promote",
    "NotifySpec": "notify",
}
_SHOWN_AS = {"MixedHubDataset": "HubDataset", "MixedFile": "LocalFile", "MixedFeedback": "FeedbackSource"}
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}
_WORDS = {"string": "text", "boolean": "true or false", "object": "mapping"}


def render_schema() -> str:
    return json.dumps(spec_schema(), indent=1, ensure_ascii=False) + "\n"


def render_page() -> str:
    models = spec_schema()["$defs"]
    parts = [_INTRODUCTION, _table("The job", ["field", "in", "value", "meaning"], _job_rows(models))]
    for model, title in _SECTIONS.items():
        required = models[model].get("required", ())
        shown_above = models["HubDataset"]["properties"] if model == "LocalFile" else {}
        rows = (
            [f"`{name}`", _type(field), "required" if name in required else _default(field), _meaning(field)]
            for name, field in models[model]["properties"].items()
            if name not in shown_above
        )
        parts.append(_table(title, ["field", "value", "default", "meaning"], rows))
        if shown_above:
            parts.append("It also takes a hub data set's options for reading. A bare path needs no `file:`.\n")
        if model == "MixedDataset":
            parts.append("In a mix, a hub data set and a local file take `repeat` too.\n")
    return "\n".join(parts)


def _job_rows(models: dict[str, Schema]) -> Iterator[list[str]]:
    """A field that several kinds share stands once."""
    kinds_by_row: dict[tuple[str, str, str], list[str]] = {}
    for kind, entry in KINDS.items():
        for name, field in models[entry.spec.__name__]["properties"].items():
            kinds_by_row.setdefault((name, _type(field), _meaning(field)), []).append(kind)
    order = list(dict.fromkeys(name for name, _, _ in kinds_by_row))
    for (name, value, meaning), kinds in sorted(kinds_by_row.items(), key=lambda item: order.index(item[0][0])):
        yield [f"`{name}`", "all" if len(kinds) == len(KINDS) else ", ".join(kinds), value, meaning]


def _table(title: str, columns: list[str], rows: Iterator[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)]
    return "\n".join([f"## {title}\n", *lines, ""])


def _type(field: Schema) -> str:
    if "$ref" in field:
        model = field["$ref"].rpartition("/")[2]
        title = _SECTIONS[_SHOWN_AS.get(model, model)]
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        return f"[{title[0].lower()}{title[1:]}](#{anchor})"
    if branches := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(_type(branch) for branch in branches if branch.get("type") != "null")
    if choices := field.get("enum") or ([field["const"]] if "const" in field else None):
        return ", ".join(f"`{choice}`" for choice in choices)
    if field["type"] == "array":
        return f"list of {_type(field.get('items') or field['prefixItems'][0])}"
    bounds = [f"{sign} {field[key]:g}" for key, sign in _BOUNDS.items() if key in field and abs(field[key]) < 1e5]
    return f"{_WORDS.get(field['type'], field['type'])} {', '.join(bounds)}".strip()


def _default(field: Schema) -> str:
    value = field.get("default")
    return "" if value in (None, [], {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _meaning(field: Schema) -> str:
    return " ".join(field["description"].split()).replace("|", "\\|")


if __name__ == "__main__":
    (DOCS / "reference/spec.md").write_text(render_page())
    (DOCS / "spec.schema.json").write_text(render_schema())
