"""Feedback, as it is posted and as it is served."""

from datetime import datetime
from typing import Any, Literal

from prefloop.spec.base import Described
from prefloop.spec.report import ClassBalance
from prefloop.spec.rows import Completion, Prompt, TemplateInputs, optional

FeedbackKind = Literal["pairs", "labels"]

MAX_FEEDBACK_BYTES = 2**20
"""One post, with its `meta`."""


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
