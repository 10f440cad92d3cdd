"""What the intake found in a file: the answer to an upload, and the output of `prefloop data inspect`."""

from typing import Literal

from pydantic import computed_field

from prefloop.spec.base import Described
from prefloop.spec.rows import DatasetKind

MAX_LISTED_LINES = 100

Position = Literal["line", "row", "record"]


class Finding(Described):
    count: int = 0
    lines: list[int] = []
    """Where in the file, counted from 1. Only the first 100 are listed."""

    def add(self, line: int) -> None:
        self.count += 1
        if len(self.lines) < MAX_LISTED_LINES and line not in self.lines[-1:]:
            self.lines.append(line)


class Skipped(Finding):
    reason: str
    """A stable name, such as `tie` or `empty_reply`."""
    detail: str
    """What was wrong with the first such row."""


class ClassBalance(Described):
    desirable: int
    undesirable: int


class RowsWith(Described):
    """How many of the rows kept have each of these."""

    good_replies: int = 0
    """A reply for SFT to learn: a chosen one, a desirable one, or any in a conversation without a verdict."""
    tools: int = 0
    tool_calls: int = 0
    reasoning: int = 0


class Unpairing(Described):
    """How pairs became labels."""

    pairs: int
    repeats_merged: int
    """Appearances of a completion after its first for that prompt."""
    mixed_labelled: int
    """Completions that both won and lost, labelled by which they did more often."""
    mixed_dropped: int
    """Completions that won as often as they lost, and were left out."""


class Origin(Described):
    """How the data was saved."""

    format: str
    gzip: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    revision: str | None = None
    position: Position = "line"
    """What the report's `lines` count: lines of text, a sheet's rows, or the records of an array or a table."""


class DatasetReport(Described):
    kind: DatasetKind
    shape: str
    """The layout that was recognised, such as `pairs`, `winner`, `ranked` or `oasst1`."""
    origin: Origin
    columns: dict[str, str] = {}
    """The column that played each part."""
    extra_columns: list[str] = []
    """Columns that played no part, and are kept under each row's `meta`."""
    records: int
    """Records read. One record, such as a ranked list, may give several rows."""
    rows: int
    """Rows kept."""
    skipped: int = 0
    """Everything left out: the sum of `skipped_by_reason`."""
    skipped_by_reason: list[Skipped] = []
    prompts: int = 0
    """Distinct prompts among the rows kept."""
    duplicates: Finding = Finding()
    """Rows that repeat an earlier row."""
    identical: Finding = Finding()
    """Pairs whose two replies are the same text. They are among the skipped."""
    contradictory: Finding = Finding()
    """Rows that an earlier row contradicts: the same pair reversed, or the same completion with the other label."""
    class_balance: ClassBalance | None = None
    longer_wins: float | None = None
    """The share of pairs in which the chosen reply has more words, with equal lengths as half."""
    rows_with: RowsWith | None = None
    """Null for a dataset that was stored before these were counted."""
    unpairing: Unpairing | None = None
    notes: list[str] = []
    """What was assumed, and what deserves a look before training."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def job_kinds(self) -> list[str]:
        """The kinds of job that can use the dataset."""
        # Worked out each time, so that a dataset which was stored before a kind was added is offered to it too.
        from prefloop.spec.kinds import KINDS

        kinds = [name for name, kind in KINDS.items() if self.kind in kind.reads]
        return [name for name in kinds if name != "sft" or self._may_have_good_replies()]

    def _may_have_good_replies(self) -> bool:
        if self.rows_with is not None:
            return self.rows_with.good_replies > 0
        if self.class_balance is not None:
            return self.class_balance.desirable > 0
        # Without counts, only a file of nothing but a column of questions is known to have none.
        is_bare = not self.extra_columns and self.columns.get("prompt", "").casefold() in ("prompt", "question", "text")
        return self.kind != "prompts" or not is_bare
