"""Walking the pages of an audit, and keeping the rows that the model contradicts most firmly."""

import heapq
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from prefloop.client.submitting import UNHURRIED
from prefloop.client.transport import Transport, path
from prefloop.spec.audit import Audit, AuditPage, Contradiction, ScoredRow
from prefloop.spec.report import Finding
from prefloop.spec.rows import LabelRow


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


def summarize(pages: Iterable[AuditPage], limit: int | None, on_page: Callable[[AuditPage], None] | None) -> Audit:
    above, below = _Side(1, limit), _Side(-1, limit)
    unscored, reason = Finding(), None
    trained_on = prompts_cut = responses_cut = 0
    for page in pages:
        prompts_cut, responses_cut = prompts_cut + page.prompts_cut, responses_cut + page.responses_cut
        for each in page.data:
            trained_on += each.trained_on
            if not each.scores:
                unscored.add(each.line)
                reason = reason or each.error
            elif isinstance(each.row, LabelRow):
                (above if each.row.label else below).add(each, each.scores[0])
            else:
                above.add(each, each.scores[0] - each.scores[1])
        if on_page:
            on_page(page)
    threshold = 0.0 if page.kind == "pairs" or page.has_zero else _dividing_score(above, below)
    findings = chain(above.findings(threshold), below.findings(threshold))
    return Audit(
        **page.model_dump(include={"model", "kind", "position", "rows", "unknown_training"}),
        findings=sorted(findings, key=lambda each: (-each.strength, each.id))[:limit],
        contradicted=above.count(threshold) + below.count(threshold),
        threshold=threshold if page.kind == "labels" else None,
        trained_on=trained_on,
        prompts_cut=prompts_cut,
        responses_cut=responses_cut,
        unscored=unscored,
        unscored_reason=reason,
    )


def _dividing_score(desirable: _Side, undesirable: _Side) -> float:
    """As many rows score below it as are labelled undesirable, whatever the model's offset and the classes' sizes."""
    count = len(undesirable.values)
    nearest = sorted(desirable.values + undesirable.values)[max(count - 1, 0) : count + 1]
    return sum(nearest) / max(len(nearest), 1)
