"""The client's methods for feedback."""

from collections.abc import Mapping
from typing import Any

from prefloop.client.calls import Calls, once
from prefloop.client.transport import path
from prefloop.spec.feedback import Collection, FeedbackRow
from prefloop.spec.rows import LabelRow, PairRow


class FeedbackCalls(Calls):
    def add_feedback(
        self, collection: str, row: Mapping[str, Any] | PairRow | LabelRow, *, idempotency_key: str | None = None
    ) -> FeedbackRow:
        """Post a pair or a thumb. The first one makes the collection. A post that is retried is stored once."""
        route = path("feedback", collection)
        return self._api.call("POST", route, FeedbackRow, body=dict(row), headers=once(idempotency_key))

    def list_collections(self, *, limit: int | None = None) -> list[Collection]:
        return self._list(path("feedback"), Collection, limit)

    def feedback_rows(self, collection: str, *, line: int | None = None, limit: int | None = None) -> list[FeedbackRow]:
        """Oldest first. `line` finds the row behind a snapshot's line, unless it was taken back."""
        return self._list(path("feedback", collection), FeedbackRow, limit, line=None if line is None else str(line))

    def remove_feedback(self, collection: str, row: str | FeedbackRow) -> None:
        """Take a row back. Later snapshots lack it, and earlier ones keep it."""
        row_id = row if isinstance(row, str) else row.id
        self._api.send("DELETE", path("feedback", collection, row_id), repeatable=False)

    def delete_collection(self, collection: str) -> None:
        """Delete all its rows. Its snapshots stay."""
        self._api.send("DELETE", path("feedback", collection), repeatable=False)
