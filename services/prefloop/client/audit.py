"""Walking the pages of an audit, and keeping the rows that the model contradicts most firmly."""

import heapq
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from prefloop.client.submitting import UNHURRIED
from prefloop.client.transport import Transport, path
from prefloop.spec.audit import Audit, AuditPage, Contradiction, ScoredRow
from prefloop.spec.report import Finding
from prefloop.spec.rows import LabelRow

_SHOWN_LINES = 20


def audit_pages(api: Transport, dataset_id: str, model: str) -> Iterator[AuditPage]:
    """The first page pins the version, so that one published meanwhile does not score the rest."""
    after = 0
    while True:
        body = {"model": model, "after": after}
        page = api.call("POST", path("datasets", dataset_id, "audit"), AuditPage, body=body, timeout=UNHURRIED)
        yield page
        if not page.has_more:
            return
        model, after = page.model, page.data[-1].id


class _Side:
    """Rows whose values should lie above a threshold (`sign` 1) or below it (-1). Only the worst keep their text."""

    def __init__(self, sign: int, limit: int | None) -> None:
        self.values = array("d")
        self._sign, self._limit = sign, limit
        self._worst: list[tuple[float, int, ScoredRow]] = []

    def add(self, row: ScoredRow, value: float) -> None:
        self.values.append(value)
        is_full = self._limit is not None and len(self._worst) >= self._limit
        (heapq.heappushpop if is_full else heapq.heappush)(self._worst, (-self._sign * value, -row.id, row))

    def count(self, threshold: float) -> int:
        return sum(self._sign * (threshold - value) > 0 for value in self.values)

    def findings(self, threshold: float) -> Iterator[Contradiction]:
        for badness, _, row in self._worst:
            if (strength := badness + self._sign * threshold) > 0:
                yield Contradiction(**dict(row), strength=strength)


class AuditTally:
    """Pages, added in order. Its result is the audit of the rows so far."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._above, self._below = _Side(1, limit), _Side(-1, limit)
        self._counts = Counter[str]()
        self._unscored = Finding()
        self._reason: str | None = None

    def add(self, page: AuditPage) -> None:
        self._last = page
        self._counts.update(rows=len(page.data), prompts_cut=page.prompts_cut, responses_cut=page.responses_cut)
        self._counts.update(trained_on=sum(each.trained_on for each in page.data))
        for each in page.data:
            if not each.scores:
                self._unscored.add(each.line)
                self._reason = self._reason or each.error
            elif isinstance(each.row, LabelRow):
                (self._above if each.row.label else self._below).add(each, each.scores[0])
            else:
                self._above.add(each, each.scores[0] - each.scores[1])

    def result(self) -> Audit:
        page, above, below = self._last, self._above, self._below
        threshold = 0.0 if page.kind == "pairs" or page.has_zero else _dividing_score(above, below)
        findings = chain(above.findings(threshold), below.findings(threshold))
        return Audit(
            **page.model_dump(include={"model", "kind", "position", "unknown_training"}) | self._counts,
            findings=sorted(findings, key=lambda each: (-each.strength, each.id))[: self._limit],
            contradicted=above.count(threshold) + below.count(threshold),
            threshold=threshold if page.kind == "labels" else None,
            unscored=self._unscored,
            unscored_reason=self._reason,
        )


def summarize(pages: Iterable[AuditPage], limit: int | None, on_page: Callable[[AuditPage], None] | None) -> Audit:
    tally = AuditTally(limit)
    for page in pages:
        tally.add(page)
        if on_page:
            on_page(page)
    return tally.result()


def audit_caveats(audit: Audit) -> Iterator[str]:
    if audit.trained_on:
        yield (
            f"It was trained on the prompts of {audit.trained_on:,} of the {audit.rows:,} rows, and hides any wrong "
            "label that it has memorised. Audit with a model trained for one epoch at most, or on other prompts."
        )
    if audit.unknown_training:
        yield (
            f"It was trained on data that cannot be read any more ({', '.join(audit.unknown_training)}), so it may "
            "have seen rows that are not marked."
        )
    if audit.prompts_cut or audit.responses_cut:
        yield (
            f"To fit the model, {audit.prompts_cut:,} replies were scored without their prompt's start, and "
            f"{audit.responses_cut:,} without their own end."
        )
    if count := audit.unscored.count:
        lines = ", ".join(map(str, audit.unscored.lines[:_SHOWN_LINES])) + ", …" * (count > _SHOWN_LINES)
        yield f"{count:,} could not be scored, at {audit.position} {lines}. The first: {audit.unscored_reason}"


def _dividing_score(desirable: _Side, undesirable: _Side) -> float:
    """As many rows score below it as are labelled undesirable, whatever the model's offset and the classes' sizes."""
    count = len(undesirable.values)
    nearest = sorted(desirable.values + undesirable.values)[max(count - 1, 0) : count + 1]
    return sum(nearest) / max(len(nearest), 1)
