"""What the model will see of a dataset: the answer to a dry run, and a job's account of its long rows."""

from typing import Literal

from pydantic import Field

from prefloop.spec.base import Described
from prefloop.spec.data import LongRows, SourceCounts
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
    """Left out: as too long, or for one of the five reasons that follow."""
    no_reply: int = 0
    """SFT: rows with no token of the assistant's to learn from."""
    undesirable: int = 0
    """SFT: rows whose reply is labelled as bad."""
    repeated: int = 0
    """SFT: pairs whose chosen reply an earlier pair has chosen too."""
    unwritable: int = 0
    """Rows whose reply is a tool call, or whose replies differ only in something, that the template leaves out."""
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
    unwritten: dict[str, int] = {}
    """By name, such as `tools` or `reasoning`: the rows that hold something which the chat template leaves out."""
    counted_tokens: int | None = None
    """SFT: the tokens that the loss falls on, in all rows that are kept."""
    lengths: Percentiles
    """Tokens in a row's longest text, before any cut. An estimate for a text far beyond the limit."""
    long_lines: list[int]
    """Where the first 100 that are too long lie in the file."""
    position: Position
    """What `long_lines` counts."""

    @property
    def lost(self) -> int:
        """Dropped, but for those that SFT is meant to leave out."""
        return self.dropped - self.undesirable - self.repeated

    @property
    def is_altered(self) -> bool:
        """Whether the model reads less, or something else, than the user would expect."""
        return bool(self.lost or self.replies_cut or self.escaped or self.unwritten)

    @property
    def too_long(self) -> int:
        """Dropped for their length alone."""
        others = self.identical + self.no_reply + self.undesirable + self.repeated + self.unwritable
        return self.dropped - others

    def sentence(self) -> str:
        parts = [f"Kept {self.kept:,} of {self.rows:,} {self.unit} at a limit of {self.limit:,} tokens"]
        if self.cut:
            parts.append(
                f"{self.cut:,} cut ({self.prompts_cut:,} at the prompt's start, {self.replies_cut:,} at a reply's end)"
            )
        counts = {
            "dropped as too long": self.too_long,
            "dropped because the cut made both replies the same": self.identical,
            "left out for having no reply to learn from": self.no_reply,
            "left out as undesirable": self.undesirable,
            "left out as repeats of a chosen reply": self.repeated,
            "dropped because the chat template cannot write what they teach": self.unwritable,
            "spell out a token of the chat template, which is read as plain text": self.escaped,
        }
        parts += [f"{count:,} {what}" for what, count in counts.items() if count]
        sentences = [f"{'; '.join(parts)}.", f"Median length {self.lengths.p50:,}, longest {self.lengths.max:,}."]
        if self.counted_tokens:
            sentences.append(f"The loss falls on {self.counted_tokens:,} tokens.")
        return " ".join(filter(None, [*sentences, self.unwritten_warning()]))

    def unwritten_warning(self) -> str | None:
        if not self.unwritten:
            return None
        held = ", ".join(f"the {feature} of {count:,}" for feature, count in sorted(self.unwritten.items()))
        return (
            f"The chat template leaves out {held} {self.unit}. Use a model whose template writes these, or "
            "`model.format: chatml`."
        )

    def remedy_for_none(self, limit_field: str) -> str:
        """Where no row is kept."""
        if self.too_long or self.identical:
            return f"Raise `{limit_field}`."
        return "" if self.unwritable else "SFT needs conversations with replies, pairs, or desirable completions."


class Stretch(Described):
    text: str
    counts: bool
    """Whether the loss falls on these tokens."""


class RenderedText(Described):
    part: Literal["chosen", "rejected", "desirable", "undesirable", "prompt"]
    """A conversation that SFT learns from is `desirable`."""
    prompt: str
    """The prompt's tokens as text, after any cut, with special tokens. Beyond 2,000 characters its middle is elided."""
    reply: str
    """The same for the reply."""
    stretches: list[Stretch] = []
    """Where a policy is trained on some turns of the reply: the reply again, cut into what counts and what does not."""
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
    counts: SourceCounts | None = None
    """For a source of a mix."""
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
