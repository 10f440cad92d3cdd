"""A model's aliases as a file, for the services that have no database. The database holds the record."""

from pydantic import BaseModel

from prefloop.errors import NotFound
from prefloop.files import parse_record
from prefloop.storage.base import Storage


class _Aliases(BaseModel):
    format_version: int = 1
    versions: dict[str, int]


def read_aliases(storage: Storage, name: str) -> dict[str, int]:
    path = storage.layout.aliases(name)
    try:
        return parse_record(storage.read(path), path.name, _Aliases).versions
    except FileNotFoundError:
        return {}


def write_aliases(storage: Storage, name: str, versions: dict[str, int]) -> None:
    storage.write(storage.layout.aliases(name), _Aliases(versions=versions).model_dump_json(indent=2).encode())


def no_such_alias(name: str, alias: str, known: list[str]) -> NotFound:
    others = f"Its aliases are {', '.join(known)}. " if known else ""
    return NotFound(
        f"{name} has no alias {alias}. {others}`prefloop models alias {name}@VERSION {alias}` makes it, "
        "and the bare name means the newest version.",
        code="model_not_found",
    )
