"""Feedback, as it is posted and as it is served."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from prefloop.spec.base import Described, Strict, field_error, suggest
from prefloop.spec.report import ClassBalance
from prefloop.spec.rows import Completion, Prompt, TemplateInputs, optional

FeedbackKind = Literal["pairs", "labels"]

MAX_FEEDBACK_BYTES = 2**20
"""One post, with its `meta`."""

PARTS: dict[FeedbackKind, tuple[str, str]] = {"pairs": ("chosen", "rejected"), "labels": ("completion", "label")}
"""What a row has besides its prompt."""

_EXAMPLES: list[Any] = [
    {"prompt": "Where is my order?", "completion": "It ships today.", "label": True, "meta": {"user": "u17"}},
    {"prompt": "Where is my order?", "chosen": "It ships today.", "rejected": "No idea."},
]

TextOrMessages = str | list[dict[str, Any]]


class FeedbackPost(Strict, TemplateInputs):
    """A pair, with `chosen` and `rejected`, or a thumb, with `completion` and `label`."""

    model_config = ConfigDict(json_schema_extra={"examples": _EXAMPLES})

    prompt: TextOrMessages
    chosen: TextOrMessages | None = None
    rejected: TextOrMessages | None = None
    margin: float | None = Field(None, strict=True)
    """By how much a pair's chosen reply won."""
    completion: TextOrMessages | None = None
    label: bool | float | str | None = None
    """true or false, or another spelling that an upload takes, such as -1 or `down`."""
    meta: dict[str, Any] | None = None
    """Anything else, such as who rated which version."""

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        return f"{suggest(unknown, cls._field_names())} Fields of your own go under `meta`."

    # A union's own errors would name its branches as if they were fields.
    @field_validator("prompt", "chosen", "rejected", "completion", mode="before")
    @classmethod
    def _check_text(cls, value: Any, info: ValidationInfo) -> Any:
        is_messages = isinstance(value, list) and all(isinstance(each, dict) for each in value)
        if isinstance(value, str) or is_messages or (value is None and info.field_name != "prompt"):
            return value
        raise ValueError('Give text, or a list of messages like {"role": "user", "content": "Hi"}')

    @field_validator("label", mode="plain", json_schema_input_type=bool | float | str | None)
    @classmethod
    def _check_label(cls, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise ValueError("Give true for a good reply, or false for a bad one")
        return value

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        either = "A pair has `chosen` and `rejected`, and a thumb has `completion` and `label`."
        is_pair = self.chosen is not None or self.rejected is not None
        for name in PARTS["labels"] if is_pair else ("margin",):
            if getattr(self, name) is not None:
                raise field_error(name, f"A {'pair' if is_pair else 'thumb'} cannot have this. {either}")
        for name in PARTS["pairs" if is_pair else "labels"]:
            if getattr(self, name) is None:
                raise field_error(name, f"This is missing or null. {either}")
        return self


class FeedbackRow(TemplateInputs):
    """A pair, with `chosen` and `rejected`, or a thumb, with `completion` and `label`."""

    id: str
    line: int
    """Counts a collection's posts from 1, and is never used again. It is the row's line in every snapshot."""
    created_at: datetime
    prompt: Prompt
    chosen: Completion | None = optional()
    rejected: Completion | None = optional()
    margin: float | None = optional()
    completion: Completion | None = optional()
    label: bool | None = optional()
    meta: dict[str, Any] = {}


class Collection(Described):
    name: str
    kind: FeedbackKind
    rows: int
    """Without those that were taken back."""
    class_balance: ClassBalance | None
    """Null for pairs."""
    created_at: datetime
    updated_at: datetime
    """When a row was last added or taken back."""

    @property
    def id(self) -> str:
        """What the next page comes `after`."""
        return self.name
