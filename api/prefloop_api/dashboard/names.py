"""What the names in a message stand for, so that a page links those that exist and marks those that are deleted."""

from sqlalchemy import Connection, select

from prefloop.jobs.db.tables import datasets, jobs
from prefloop.jobs.feedback.tables import feedback_collections
from prefloop.jobs.queue.needs import version_statuses
from prefloop.jobs.registry.aliases import find_holder
from prefloop.jobs.rounds.tables import rounds
from prefloop.jobs.store import Store
from prefloop.spec.base import MODEL_REFERENCE

_FEEDBACK = "feedback:"
# A deleted collection keeps its row, without a kind.
_COLLECTIONS = select(feedback_collections.c.name).where(feedback_collections.c.kind.is_not(None))
_NAMED_TABLES = {"job": jobs, "ds": datasets}


def find_titles(store: Store, names: list[str]) -> dict[str, str | None]:
    """None for what has been deleted. What only looks like a model, such as `pass@1`, is left out."""
    titles: dict[str, str | None] = {}
    with store.database.read() as connection:
        for name in names:
            if "@" in name:
                titles |= _model_title(connection, name)
            elif name.startswith(_FEEDBACK):
                titles[name] = connection.scalar(_COLLECTIONS.filter_by(name=name.removeprefix(_FEEDBACK)))
            elif name.startswith("round_"):
                request = connection.scalar(select(rounds.c.request).filter_by(id=name))
                titles[name] = request and f"{request['model']} against {request['baseline']}"
            elif (table := _NAMED_TABLES.get(name.partition("_")[0])) is not None:
                titles[name] = connection.scalar(select(table.c.name).filter_by(id=name))
    return titles


def _model_title(connection: Connection, name: str) -> dict[str, str | None]:
    if (match := MODEL_REFERENCE.fullmatch(name)) is None:
        return {}
    if match[3]:
        return {name: name} if find_holder(connection, match[1], match[3]) else {}
    statuses = version_statuses(connection, name)
    return {name: name} if "published" in statuses else {name: None} if "deleted" in statuses else {}
