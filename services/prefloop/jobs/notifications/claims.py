"""Taking a notification from the outbox, and recording what came of the try. No transaction spans the two."""

import logging
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select, update

from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import notifications
from prefloop.jobs.notifications.request import Failure
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.outbox import UNDELIVERED
from prefloop.jobs.store import Store

# So that services that were off for a day do not give up at the first failure.
FEWEST_TRIES = 3

logger = logging.getLogger(__name__)

_earlier = notifications.alias("earlier")
_DUE = (
    notifications.c.due_at <= Now(),
    ~exists().where(_earlier.c.job_id == notifications.c.job_id, _earlier.c.event_id < notifications.c.event_id),
)


@dataclass(frozen=True)
class Schedule:
    poll_seconds: float = 1
    deadline_seconds: float = 15
    claim_seconds: float = 30
    """After this, a sender that has not said what came of its try counts as dead."""
    first_pause_seconds: float = 5
    longest_pause_seconds: float = 3600
    give_up_seconds: float = 24 * 3600

    def pause_seconds(self, tries: int, asked_seconds: float) -> float:
        doubled = self.first_pause_seconds * 2.0 ** min(tries - 1, 32)
        return min(max(doubled, asked_seconds), self.longest_pause_seconds)


def due_urls(store: Store) -> dict[str, float]:
    """Each URL for which something is due, and for how many seconds. This takes no lock."""
    overdue = select(notifications.c.url, Now() - func.min(notifications.c.due_at)).where(*_DUE)
    with store.database.read() as connection:
        return dict(connection.execute(overdue.group_by(notifications.c.url)).all())


def claim(store: Store, url: str, schedule: Schedule) -> AnyRow | None:
    """The longest due for `url` of those that are first in their job. None also if another sender was quicker."""
    first = select(notifications).filter_by(url=url).where(*_DUE).order_by(notifications.c.due_at).limit(1)
    with store.database.read() as connection:
        row = connection.execute(first).first()
    if row is None:
        return None
    taken = update(notifications).where(*_unchanged(row))
    taken = taken.values(tries=row.tries + 1, due_at=Now() + schedule.claim_seconds)
    with store.database.write_own_rows() as connection:
        return connection.execute(taken.returning(notifications)).first()


def record_delivery(store: Store, claimed: AnyRow) -> None:
    with store.database.write_own_rows() as connection:
        _remove(connection, claimed)


def record_failure(store: Store, claimed: AnyRow, failure: Failure, schedule: Schedule) -> None:
    pause = schedule.pause_seconds(claimed.tries, failure.retry_after_seconds)
    paused = update(notifications).where(*_unchanged(claimed)).values(due_at=Now() + pause)
    subject = f"The notification of event {claimed.event_id} (`{claimed.event['code']}`)"
    data = {"event_id": claimed.event_id, "tries": claimed.tries}
    with store.database.write() as connection:
        age = connection.scalar(paused.returning(Now() - notifications.c.created_at))
        if age is None:  # the claim ran out, and another sender has it
            return
        if failure.is_final or (age >= schedule.give_up_seconds and claimed.tries >= FEWEST_TRIES):
            _remove(connection, claimed)
            message = f"{subject} was given up at try {claimed.tries}. {failure.reason}"
            add_event(connection, claimed.job_id, UNDELIVERED, message, level="warning", data=data)
        else:
            message = f"{subject} is not delivered yet, and is tried again in {pause:g} seconds. {failure.reason}"
            if claimed.tries == 1:
                add_event(connection, claimed.job_id, "notification_delayed", message, data=data)
    logger.warning("%s", message, extra={"job_id": claimed.job_id})


def _unchanged(row: AnyRow) -> tuple[ColumnElement[bool], ...]:
    """Every claim counts a try, so this holds only until the next one."""
    columns = notifications.c
    return columns.job_id == row.job_id, columns.event_id == row.event_id, columns.tries == row.tries


def _remove(connection: Connection, row: AnyRow) -> None:
    connection.execute(delete(notifications).filter_by(job_id=row.job_id, event_id=row.event_id))
    # Those behind it are due only from now, and so take their turn after other jobs'.
    connection.execute(update(notifications).filter_by(job_id=row.job_id, tries=0).values(due_at=Now()))
