"""Aliases. A move commits together with its record, and the file that the reward server reads follows.

Whoever dies between the two leaves the alias marked, and a reconciler writes the file.
"""

from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select, update

from prefloop.errors import Conflict, InvalidInput, Unavailable
from prefloop.jobs.db.database import AnyRow, Now
from prefloop.jobs.db.tables import alias_moves, aliases
from prefloop.jobs.queue.needs import refuse_if_needed, version_statuses
from prefloop.jobs.registry.versions import aliases_of, version_id, version_rows
from prefloop.jobs.store import Store
from prefloop.logs import redact
from prefloop.spec.aliases import Alias, AliasMove, MoveCause
from prefloop.storage.aliases import write_aliases
from prefloop.storage.base import StorageError, StorageUnavailable


def get_alias(store: Store, name: str, alias: str) -> Alias:
    with store.database.read() as connection:
        return _alias(connection, name, alias)


def set_alias(store: Store, name: str, alias: str, version: int, reason: str | None = None) -> Alias:
    """Setting it to the version that it has already is no move."""
    with store.database.write() as connection:
        target, holder = version_rows(connection, f"{name}@{version}")[0], find_holder(connection, name, alias)
        if holder and holder.kind != target.kind:
            raise InvalidInput(f"version: {other_kind(alias, holder, target)}", param="version")
        if not holder or holder.version != version:
            move_alias(connection, name, alias, version, "manual", reason)
        answer = _alias(connection, name, alias)
    _announce(store, name, alias)
    return answer


def roll_back(store: Store, name: str, alias: str, reason: str | None = None, version: int | None = None) -> Alias:
    """Undo the last move that has not been undone, so that each call goes one further back: to `version`, if given."""
    with store.database.write() as connection:
        held = _held(_alias(connection, name, alias).history)
        if version is not None and held[-2:-1] != [version]:
            message = f"{name}@{alias} is now {name}@{held[-1]}, and a rollback would not go to {name}@{version}."
            raise Conflict(f"{message} Nothing was changed.", param="version", code="alias_moved")
        instead = f"Choose a version with `prefloop models alias {name}@VERSION {alias}`."
        if len(held) < 2:
            raise Conflict(f"{name}@{alias} had no version before {held[-1]}. {instead}", code="no_earlier_version")
        if "published" not in version_statuses(connection, f"{name}@{held[-2]}"):
            message = f"The version before, {name}@{held[-2]}, has been deleted. {instead}"
            raise Conflict(message, code="no_earlier_version")
        target, holder = (version_rows(connection, f"{name}@{each}")[0] for each in held[-2:])
        if holder.kind != target.kind:  # the alias was removed in between
            raise Conflict(other_kind(alias, holder, target), code="no_earlier_version")
        move_alias(connection, name, alias, held[-2], "rollback", reason)
        answer = _alias(connection, name, alias)
    _announce(store, name, alias)
    return answer


def remove_alias(store: Store, name: str, alias: str) -> None:
    """Its history stays, and goes on if the alias is made again."""
    with store.database.write() as connection:
        version_rows(connection, f"{name}@{alias}")
        refuse_if_needed(connection, "model", [f"{name}@{alias}"])
        move_alias(connection, name, alias, None, "removal")
    _announce(store, name, alias)


def find_holder(connection: Connection, name: str, alias: str) -> AnyRow | None:
    version = aliases_of(connection, name).get(alias)
    return None if version is None else version_rows(connection, f"{name}@{version}")[0]


def other_kind(alias: str, holder: AnyRow, target: AnyRow) -> str:
    old, new = (row.kind.replace("_", " ") for row in (holder, target))
    return (
        f"{holder.name}@{alias} is a {old} and {version_id(target)} is a {new}, so its callers would break. "
        "Use another alias, or remove this one first."
    )


def move_alias(
    connection: Connection,
    name: str,
    alias: str,
    version: int | None,
    cause: MoveCause,
    reason: str | None = None,
    job_id: str | None = None,
) -> None:
    """Part of its caller's `Database.write`, which is to be followed by `write_alias_files`."""
    key = {"name": name, "alias": alias}
    previous = connection.scalar(delete(aliases).filter_by(**key).returning(aliases.c.version))
    connection.execute(insert(aliases).values(**key, version=version, is_written=False))
    record = {"previous": previous, "cause": cause, "reason": reason and redact(reason), "job_id": job_id}
    connection.execute(insert(alias_moves).values(**key, version=version, **record, created_at=Now()))


def write_alias_files(store: Store, connection: Connection) -> set[str]:
    """In a `Database.write` that moves none, so that no file is ahead of its record. Returns the names that failed."""
    names = set(connection.scalars(select(aliases.c.name).filter_by(is_written=False)))
    for name in sorted(names):
        with suppress(OSError, StorageError, StorageUnavailable):
            if not store.storage.has_any(store.layout.model(name)):  # the file might land on a bare mount point
                continue
            write_aliases(store.storage, name, aliases_of(connection, name))
            connection.execute(delete(aliases).filter_by(name=name, version=None))
            connection.execute(update(aliases).filter_by(name=name).values(is_written=True))
            names.remove(name)
    return names


def _announce(store: Store, name: str, alias: str) -> None:
    # Neither failure may look as if nothing had happened, since a second rollback would go further back.
    with suppress(Unavailable):
        with store.database.write() as connection:
            unwritten = write_alias_files(store, connection)
        if name not in unwritten:
            return store.await_readers()
    raise Conflict(
        f"The move of {name}@{alias} is recorded, but the reward server cannot be told yet. Do not repeat it: it takes "
        "effect once the database is up, and the artifact folder or bucket can be written.",
        code="alias_not_served",
    )


def _alias(connection: Connection, name: str, alias: str) -> Alias:
    version = version_rows(connection, f"{name}@{alias}")[0].version
    moves = select(alias_moves).filter_by(name=name, alias=alias).order_by(alias_moves.c.id.desc())
    history = [AliasMove.model_validate(row._asdict()) for row in connection.execute(moves)]
    before = _held(history)[-2:-1]
    return Alias(name=name, alias=alias, version=version, history=history, rollback_version=next(iter(before), None))


def _held(history: list[AliasMove]) -> list[int]:
    """The versions that led to the present one, oldest first, without those that were rolled back."""
    held: list[int] = []
    for move in reversed(history):
        if move.cause == "rollback":
            held.pop()
        elif move.version is not None and held[-1:] != [move.version]:
            held.append(move.version)
    return held
