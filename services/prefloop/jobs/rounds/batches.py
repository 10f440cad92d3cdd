"""Handing out a round's prompts to be sampled, and storing what comes back.

A lease only saves work. A prompt is stored once, by whoever is first, so two samplers on one round do no harm.
"""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import select, update

from prefloop.jobs.db.database import Now
from prefloop.jobs.rounds.lifecycle import finish_if_sampled
from prefloop.jobs.rounds.tables import round_pairs, rounds
from prefloop.jobs.store import Store
from prefloop.spec.rounds import RoundRequest
from prefloop.spec.rows import Message, PromptRow, message_text

LEASE_SECONDS = 10.0
PAUSE_SECONDS = 2.0
BATCH_PROMPTS = 16

Side = Literal["model", "baseline"]


@dataclass
class Draft:
    """A prompt on its way to being a pair."""

    id: str
    position: int
    row: PromptRow
    replies: dict[Side, Message]
    score_gap: float | None = None
    error: str | None = None
    """Why this prompt has no reply from one side or, if it has both, no scores."""

    @property
    def status(self) -> Literal["ready", "equal", "empty", "failed"]:
        if len(self.replies) < 2:
            return "failed"
        if any(map(_is_empty, self.replies.values())):
            return "empty"
        return "equal" if len({message_text(reply).strip() for reply in self.replies.values()}) == 1 else "ready"


@dataclass(frozen=True)
class Batch:
    round_id: str
    request: RoundRequest
    drafts: list[Draft]


def claim_batch(store: Store) -> Batch | None:
    """Of the round that has waited longest, so that rounds take turns."""
    due = select(rounds).where(rounds.c.status == "preparing", rounds.c.busy_until <= Now())
    due = due.order_by(rounds.c.busy_until).limit(1)
    with store.database.read() as connection:  # nearly always there is none, and no need for the lock
        if connection.execute(due).first() is None:
            return None
    with store.database.write() as connection:
        if (found := connection.execute(due).first()) is None:
            return None
        connection.execute(update(rounds).filter_by(id=found.id).values(busy_until=Now() + LEASE_SECONDS))
        pending = select(round_pairs).filter_by(round_id=found.id, status="pending").order_by("position")
        rows = connection.execute(pending.limit(BATCH_PROMPTS)).all()
    drafts = [Draft(row.id, row.position, PromptRow.model_validate(row.prompt), {}) for row in rows]
    return Batch(found.id, RoundRequest.model_validate(found.request), drafts)


def hold(store: Store, round_id: str, seconds: float = LEASE_SECONDS) -> bool:
    """Keep other samplers away for this long. False once the round has been closed or deleted."""
    with store.database.write() as connection:
        held = update(rounds).filter_by(id=round_id, status="preparing").values(busy_until=Now() + seconds)
        return connection.execute(held).rowcount > 0


def store_batch(
    store: Store, round_id: str, done: list[Draft], *, error: str | None = None, fatal: bool = False
) -> None:
    """`error` kept the batch's other prompts from being done. Unless it is `fatal`, they get another try soon."""
    with store.database.write() as connection:
        for draft in done:
            connection.execute(update(round_pairs).filter_by(id=draft.id, status="pending").values(_columns(draft)))
        state = {"status": "failed" if fatal else "preparing", "error": error}
        pause = PAUSE_SECONDS if error and not fatal else 0
        preparing = update(rounds).filter_by(id=round_id, status="preparing")
        connection.execute(preparing.values(busy_until=Now() + pause, **state))
        finish_if_sampled(connection, round_id)


def _is_empty(reply: Message) -> bool:
    """Reasoning that never reached an answer is no reply."""
    return not (reply.content.strip() or reply.tool_calls)


def _columns(draft: Draft) -> dict[str, Any]:
    columns: dict[str, Any] = {"status": draft.status, "error": draft.error, "score_gap": draft.score_gap}
    if draft.status == "ready":
        columns["replies"] = {side: reply.model_dump(mode="json") for side, reply in draft.replies.items()}
    elif draft.status == "empty":
        columns |= {f"{side}_is_empty": _is_empty(reply) for side, reply in draft.replies.items()}
    return columns
