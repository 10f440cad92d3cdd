"""Published model versions: reading and deleting them."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, Text, and_, cast, or_, select, update

from prefloop.errors import Conflict, InvalidInput, NotFound
from prefloop.jobs.db.database import AnyRow, Now, fetch_page
from prefloop.jobs.db.tables import aliases, model_versions
from prefloop.jobs.queue.needs import refuse_if_needed
from prefloop.jobs.store import Store
from prefloop.spec.base import MODEL_REFERENCE
from prefloop.spec.kinds import KINDS, headline
from prefloop.spec.records import Headline, HubPush, Model, ModelVersion, Page
from prefloop.storage.aliases import no_such_alias

_PUBLISHED = select(model_versions).filter_by(status="published")
_ORDER = (model_versions.c.name, model_versions.c.version.desc())


def list_versions(
    store: Store,
    *,
    kind: str | None = None,
    name: str | None = None,
    job_id: str | None = None,
    after: str | None = None,
    limit: int = 50,
) -> Page[ModelVersion]:
    """By name, and newest first within a name. `after` is a version's id."""
    filters = {"kind": kind, "name": name, "job_id": job_id}
    query = _PUBLISHED.filter_by(**{key: value for key, value in filters.items() if value}).order_by(*_ORDER)
    if after:
        if (match := MODEL_REFERENCE.fullmatch(after)) is None or match[3]:
            raise InvalidInput("after: Give the id of the last version seen, as name@version.", param="after")
        older = and_(model_versions.c.name == match[1], model_versions.c.version < int(match[2] or 0))
        query = query.where(or_(model_versions.c.name > match[1], older))
    with store.database.read() as connection:
        rows, has_more = fetch_page(connection, query, limit)
        return Page(data=version_records(connection, rows), has_more=has_more)


def versions_made_from(store: Store, version: str) -> list[ModelVersion]:
    """Those that started from `name@version`, or that it rewarded. A search as text spares parsing every lineage."""
    naming = _PUBLISHED.where(cast(model_versions.c.lineage, Text).contains(f'"{version}"', autoescape=True))
    with store.database.read() as connection:
        found = version_records(connection, connection.execute(naming.order_by(*_ORDER)).all())
    return [each for each in found if version in (each.lineage.base, *each.lineage.reward_models)]


def get_model(store: Store, reference: str) -> Model:
    """All versions of `name`, or only the one that `name@version` or `name@alias` means."""
    with store.database.read() as connection:
        rows = version_rows(connection, reference)
        return Model(name=rows[0].name, versions=version_records(connection, rows))


def get_version(store: Store, reference: str) -> ModelVersion:
    """As `get_model`, but of a bare name the newest version."""
    return get_model(store, reference).versions[0]


def delete_model(store: Store, reference: str, *, expected: Sequence[int] | None = None) -> list[str]:
    """Delete `name@version`, or every version of `name`, and return their ids. None may be outside `expected`."""
    with store.database.read() as connection:
        rows = version_rows(connection, reference)
        if expected is not None and (others := [version_id(row) for row in rows if row.version not in expected]):
            message = f"This would now delete {', '.join(others)} as well. Nothing was deleted."
            raise Conflict(message, param="expected", code="model_changed")
        doomed = [version_id(row) for row in rows]
        for row in rows:  # so that a refusal comes before anything is gone
            _refuse_if_in_use(connection, row, doomed)
    for row in rows:
        with store.deleting(store.layout.model_version(row.name, row.version)) as connection:
            _refuse_if_in_use(connection, version_rows(connection, version_id(row))[0], doomed)
            deleted = update(model_versions).filter_by(name=row.name, version=row.version)
            connection.execute(deleted.values(status="deleted", push_status=None))
    store.await_readers()
    return doomed


def version_rows(connection: Connection, reference: str) -> list[AnyRow]:
    """Newest first, and never empty."""
    rows = []
    if match := MODEL_REFERENCE.fullmatch(reference):
        query = _PUBLISHED.filter_by(name=match[1]).order_by(*_ORDER)
        version = int(match[2]) if match[2] else None
        if match[3] and connection.execute(query.limit(1)).first():
            known = aliases_of(connection, match[1])
            if (version := known.get(match[3])) is None:
                raise no_such_alias(match[1], match[3], sorted(known))
        rows = list(connection.execute(query if version is None else query.filter_by(version=version)))
    if not rows:
        message = f"The model {reference[:120]!a} is not published. See `prefloop models list`."
        raise NotFound(message, code="model_not_found")
    return rows


def version_id(row: AnyRow) -> str:
    return f"{row.name}@{row.version}"


def aliases_of(connection: Connection, name: str) -> dict[str, int]:
    query = select(aliases.c.alias, aliases.c.version).where(aliases.c.name == name, aliases.c.version.is_not(None))
    return {row.alias: row.version for row in connection.execute(query.order_by(aliases.c.alias))}


def version_records(connection: Connection, rows: Sequence[AnyRow]) -> list[ModelVersion]:
    held = defaultdict(list)
    for each in connection.execute(select(aliases).where(aliases.c.name.in_({row.name for row in rows}))):
        held[each.name, each.version].append(each.alias)
    return [_record(row, sorted(held[row.name, row.version])) for row in rows]


def _record(row: AnyRow, held: list[str]) -> ModelVersion:
    push = None
    if row.push_status:
        target = {"repo": row.push_repo, "private": row.push_private, "merged": bool(row.push_merged)}
        push = HubPush(**target, status=row.push_status, url=row.push_url, error=row.push_error)
    more = {"id": version_id(row), "hub_push": push, "aliases": held, "headline": _headline(row)}
    return ModelVersion.model_validate(row._asdict() | more)


def _headline(row: AnyRow) -> Headline | None:
    """Release 1 did not record the job's kind, but its kinds' figures tell them apart."""
    recorded = row.lineage.get("job_kind")
    for kind in [recorded] if recorded else [name for name, each in KINDS.items() if each.makes == row.kind]:
        if figure := headline(kind, row.metrics):
            return Headline(name=figure.name, label=figure.label, value=row.metrics[figure.name])
    return None


def _refuse_if_in_use(connection: Connection, row: AnyRow, doomed: list[str]) -> None:
    reference = version_id(row)
    if held := [alias for alias, version in aliases_of(connection, row.name).items() if version == row.version]:
        raise Conflict(
            f"{reference} is {row.name}@{held[0]}. Move that alias first, or remove it with "
            f"`prefloop models unalias {row.name} {held[0]}`.",
            code="in_use",
        )
    if connection.execute(select(aliases).filter_by(name=row.name, is_written=False)).first():
        raise Conflict(f"An alias of {row.name} is still being moved. Try again in a moment.", code="in_use")
    newest = version_rows(connection, row.name)[0].version == row.version
    refuse_if_needed(connection, "model", [reference, row.name] if newest else [reference])
    adapters = select(model_versions).filter_by(base=reference, weights="lora").order_by(*_ORDER)
    being_written = and_(model_versions.c.status == "reserved", model_versions.c.created_at > Now() - 600)
    living = connection.execute(adapters.where(or_(model_versions.c.status == "published", being_written))).all()
    if users := [version_id(adapter) for adapter in living if version_id(adapter) not in doomed]:
        raise Conflict(
            f"{reference} is the base under the adapters of {', '.join(users[:5])}. Delete those first.", code="in_use"
        )
    if row.push_status == "running":
        raise Conflict(f"{reference} is being pushed to the Hub. Try again once that has ended.", code="in_use")
