"""What the model will see of a dataset: the answer to a dry run, and a job's account of its long rows."""

from typing import Literal

from pydantic import Field

from prefloop.spec.base import Described
from prefloop.spec.data import LongRows
from prefloop.spec.report import Position
from prefloop.spec.rows import DatasetKind


class Percentiles(Described):
    p50: int
    p90: int
    p99: int
    max: int


class LengthReport(Described):
    unit: Literal["rows", "prompts"]
    """What is counted: rows, or distinct prompts where replies are to be generated."""
    limit: int
    """The most tokens allowed in each."""
    rows: int
    """All that were read: `kept` and `dropped` together."""
    kept: int
    dropped: int
    """Left out, as too long or as `identical`."""
    identical: int
    """Pairs whose replies differ only beyond the limit. Once cut they say nothing, so they are among the dropped."""
    cut: int
    """Kept, but shortened."""
    prompts_cut: int
    """Kept without the start of the prompt."""
    replies_cut: int
    """Kept without the end of a reply."""
    escaped: int = 0
    """Kept, with a message that spells out a token that opens or closes a turn. It is read as plain text."""
    lengths: Percentiles
    """Tokens in a row's longest text, before any cut. An estimate for a text far beyond the limit."""
    long_lines: list[int]
    """Where the first 100 that are too long lie in the file."""
    position: Position
    """What `long_lines` counts."""

    @property
    def is_altered(self) -> bool:
        """Whether the model reads less, or something else, than the user would expect."""
        return bool(self.dropped or self.replies_cut or self.escaped)

    def sentence(self) -> str:
        parts = [f"Kept {self.kept:,} of {self.rows:,} {self.unit} at a limit of {self.limit:,} tokens"]
        if self.cut:
            parts.append(
                f"{self.cut:,} cut ({self.prompts_cut:,} at the prompt's start, {self.replies_cut:,} at a reply's end)"
            )
        if self.dropped > self.identical:
            parts.append(f"{self.dropped - self.identical:,} dropped as too long")
        if self.identical:
            parts.append(f"{self.identical:,} dropped because the cut made both replies the same")
        if self.escaped:
            parts.append(f"{self.escaped:,} spell out a token of the chat template, which is read as plain text")
        return f"{'; '.join(parts)}. Median length {self.lengths.p50:,}, longest {self.lengths.max:,}."


class RenderedText(Described):
    part: Literal["chosen", "rejected", "desirable", "undesirable", "prompt"]
    prompt: str
    """The prompt's tokens as text, after any cut, with special tokens. Beyond 2,000 characters its middle is elided."""
    reply: str
    """The same for the reply."""
    tokens: int
    prompt_cut: int
    """Tokens taken from the prompt's start."""
    reply_cut: int
    """Tokens taken from the reply's end."""


class RenderedRow(Described):
    line: int
    """Where the row lies in the file."""
    texts: list[RenderedText]


class DatasetPreview(Described):
    field: str
    """The spec's field that names the dataset, such as `data.train`."""
    summary: str
    kind: DatasetKind | None = None
    rows: int | None = None
    """Rows in the dataset. A hub data set is read only when the job starts, and has nothing but a summary."""
    rows_read: int = 0
    """Fewer than `rows` where the figures come from a random sample."""
    report: LengthReport | None = None
    examples: list[RenderedRow] = Field(default_factory=list)


class Unchecked(Described):
    field: str
    """The spec's field, such as `judge.url`."""
    reason: str


class Preview(Described):
    model: str
    """The model that the job would start from now."""
    revision: str | None = None
    format: str | None = None
    """What `model.format` comes to: `model`, `plain`, `pair`, `chatml` and so on."""
    max_length: int | None = None
    long_rows: LongRows
    new_tokens: list[str] = Field(default_factory=list)
    """Tokens that the job adds to the vocabulary."""
    datasets: list[DatasetPreview] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
