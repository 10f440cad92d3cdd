"""The API's small request bodies, and its answers that are not stored records."""

from typing import Any

from pydantic import ConfigDict, Field

from prefloop.spec.base import Count, Described, Name, Strict
from prefloop.spec.preview import Preview
from prefloop.spec.rows import Prompt


class ResumeRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    max_steps: Count | None = None
    """Train until this many steps in all. It can only rise; with it, a succeeded job can go on too."""


class PublishRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    step: int | None = Field(None, ge=0, le=1_000_000_000)
    """The checkpoint's step. Left out: the best one, or else the newest."""
    name: Name | None = None
    """Left out: the job's name."""


class TrialRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "What is 2 + 2?", "responses": ["5", "4"]}]})

    prompt: Prompt
    responses: list[str] = Field(min_length=1, max_length=64)


class DryRun(Described):
    spec: dict[str, Any]
    """The spec, with its defaults filled in."""
    preview: Preview | None
    """What the model will see. Null where the model cannot be read yet, and `warnings` then says why."""
    warnings: list[str] = []
