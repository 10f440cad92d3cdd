"""An audit: the labels of a dataset that a reward model contradicts."""

from typing import Literal

from pydantic import ConfigDict, Field

from prefloop.spec.base import Described, Strict
from prefloop.spec.model import ModelName
from prefloop.spec.report import Finding, Position
from prefloop.spec.rows import LabelRow, PairRow


class AuditRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "helpful-rm"}]})

    model: ModelName
    """A published reward model. For each later page, give the `model` of the first answer."""
    after: int = Field(0, ge=0, le=2**53)
    """The `id` of the last row seen: how many rows to skip."""
    limit: int = Field(64, ge=1, le=512)
    """The most rows to score. A page of long rows has fewer."""


class ScoredRow(Described):
    id: int
    """Its place in the dataset, from 1."""
    line: int
    """Its place in the uploaded file."""
    row: PairRow | LabelRow
    scores: list[float]
    """The chosen and the rejected reply's, or the one completion's. Empty where `error` says why."""
    error: str | None = None
    trained_on: bool
    """Whether the model, or a published version that it started from, was trained on a row with this prompt."""


class _Audited(Described):
    model: str
    """The version that scored, as name@version."""
    kind: Literal["pairs", "labels"]
    position: Position
    """What each `line` counts."""
    rows: int
    """In the whole dataset."""
    prompts_cut: int = 0
    """Replies that were scored without the start of their prompt, to fit the model."""
    responses_cut: int = 0
    """Replies that were scored without their end."""
    unknown_training: list[str] = []
    """Data that the model was trained on and that cannot be read any more, so that `trained_on` may miss rows."""


class AuditPage(_Audited):
    data: list[ScoredRow]
    """Every row of the page, in the dataset's order."""
    has_more: bool
    has_zero: bool
    """Whether the model learnt from labels, so that a score above 0 means desirable. Pairs teach no such point."""


class Contradiction(ScoredRow):
    strength: float
    """How far the rejected reply outscores the chosen one, or a completion lies on the wrong side of `threshold`."""


class Audit(_Audited):
    findings: list[Contradiction]
    """The most firmly contradicted first."""
    contradicted: int
    """How many rows are, of which `findings` lists the first."""
    threshold: float | None
    """For labels, the score above which the model calls a completion desirable."""
    trained_on: int
    """Rows whose prompt the model was trained on."""
    unscored: Finding
    unscored_reason: str | None
    """Why the first of those could not be scored."""
