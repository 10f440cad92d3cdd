"""From a model's name, as a user writes it, to where its files are."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from prefloop.errors import Forbidden, ModelError, NotFound
from prefloop.settings import Settings
from prefloop.spec.base import MODEL_REFERENCE, NAME_PATTERN
from prefloop.storage import hub
from prefloop.storage.aliases import no_such_alias, read_aliases
from prefloop.storage.manifest import MANIFEST_FILE, BaseRef, read_manifest, stored_manifest
from prefloop.storage.model_source import (
    ADAPTER_CONFIG_FILE,
    CONFIG_FILE,
    MODEL_MARKS,
    ModelSource,
)
from prefloop.storage.opening import open_storage

_HUB_ID = re.compile(rf"({NAME_PATTERN}/)?{NAME_PATTERN}")
_MOST_ADAPTERS = 64


def find_published(name: str, settings: Settings) -> ModelSource | None:
    """The version that `name`, `name@version` or `name@alias` means now, or None if no model has that name."""
    match = MODEL_REFERENCE.fullmatch(name)
    if match is None:
        return None
    storage = open_storage(settings)
    versions = storage.model_versions(match[1])
    if not versions and match[2] is None:  # what looks like an alias may be a hub model's branch
        return None
    version = int(match[2]) if match[2] else versions[-1]
    if alias := match[3]:
        aliases = read_aliases(storage, match[1])
        if alias not in aliases:
            raise no_such_alias(match[1], alias, sorted(aliases))
        version = aliases[alias]
    if version not in versions:
        known = f"Its versions are {', '.join(map(str, versions))}." if versions else "See `prefloop models list`."
        raise NotFound(f"The model {name} is not published. {known}", code="model_not_found")
    folder = storage.layout.model_version(match[1], version)
    ref = BaseRef(origin="published", name=f"{match[1]}@{version}")
    try:
        source = ModelSource(ref, folder, None, stored=storage.find(folder))
    except FileNotFoundError as error:
        raise _deleted(ref.name) from error
    with unless_deleted(source):
        manifest = stored_manifest(source.files)
    trust = {"trust_remote_code": manifest.base.trust_remote_code}
    return replace(source, ref=source.ref.model_copy(update=trust), manifest=manifest)


@contextmanager
def unless_deleted(source: ModelSource) -> Iterator[None]:
    """Whatever goes wrong in reading a version that was deleted meanwhile, the cause is that it is gone."""
    try:
        yield
    except Exception as error:
        if source.ref.origin != "published" or not source.files.is_deleted():
            raise
        raise _deleted(source.name) from error


def _deleted(name: str) -> NotFound:
    return NotFound(f"The model {name} has been deleted.", code="model_not_found")


def is_folder_name(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is None and MODEL_REFERENCE.fullmatch(name) is None


def find_folder(name: str, settings: Settings) -> Path | None:
    """The folder that `name` means under PREFLOOP_MODEL_DIRS, or None if `name` may be a hub id instead."""
    roots = [root.expanduser().resolve() for root in settings.model_dirs]
    candidates = [(root / name).resolve() for root in roots] if "\0" not in name and len(name) < 1000 else []
    allowed = [path for path in candidates if any(path.is_relative_to(root) for root in roots)]
    for path in allowed:
        if all(len(part.encode(errors="replace")) < 256 for part in path.parts) and path.is_dir():
            return path
    if not is_folder_name(name):
        return None
    if allowed:
        raise NotFound(f"There is no folder {name!a} under PREFLOOP_MODEL_DIRS. Check the path.")
    raise Forbidden(
        f"{name!a} is neither a hub id (owner/name) nor a folder under PREFLOOP_MODEL_DIRS. "
        "To use a local folder, the operator adds its parent to that setting."
    )


def resolve_model(
    name: str,
    settings: Settings,
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
    marks: Sequence[str] = MODEL_MARKS,
) -> ModelSource:
    """Pin a published model, an allowed folder or a hub id, tried in that order. It must hold a file of `marks`."""
    if source := find_published(name, settings):
        check_trust(name, trust_remote_code or source.ref.trust_remote_code, settings)
        return source
    source = _folder_or_hub(name, settings, revision, trust_remote_code, marks)
    if marks == MODEL_MARKS and source.manifest is None and source.is_adapter:
        beneath = source_beneath(source, settings)
        return replace(source, ref=source.ref.model_copy(update={"beneath": beneath and beneath.ref}))
    return source


def resolve_base(ref: BaseRef, settings: Settings, *, marks: Sequence[str] = MODEL_MARKS) -> ModelSource:
    """The very model that a manifest or checkpoint recorded, whatever has been published since."""
    if ref.origin == "published":
        return resolve_model(ref.name, settings, trust_remote_code=ref.trust_remote_code)
    if ref.origin == "hub":
        check_trust(ref.name, ref.trust_remote_code, settings)
        return _hub_source(ref, settings, marks)
    source = _folder_or_hub(ref.name, settings, None, ref.trust_remote_code, marks)
    return replace(source, ref=source.ref.model_copy(update={"beneath": ref.beneath}))


def source_beneath(adapter: ModelSource, settings: Settings) -> ModelSource | None:
    """The model that an adapter applies to. None where, as transformers sees it, that lies in its own folder.

    It passes the same checks as a model that a user names. A stranger's files cannot ask for its code to be run.
    """
    if adapter.manifest is None and adapter.ref.origin != "hub" and adapter.file(CONFIG_FILE):
        return None
    trusted = adapter.ref.trust_remote_code or (adapter.manifest is not None and adapter.ref.origin != "hub")
    ref = adapter.manifest.weights_base if adapter.manifest else adapter.ref.beneath
    try:
        if ref is not None:
            return resolve_base(
                ref.model_copy(update={"trust_remote_code": trusted and ref.trust_remote_code}), settings
            )
        config = adapter.json(ADAPTER_CONFIG_FILE)
        if not isinstance(name := config.get("base_model_name_or_path"), str) or not name:
            raise ModelError(f"Its {ADAPTER_CONFIG_FILE} names none. Set `base_model_name_or_path` there.")
        return _folder_or_hub(name, settings, config.get("revision"), trusted, MODEL_MARKS)
    except (NotFound, Forbidden, ModelError) as error:
        message = f"{adapter.name} is an adapter, and needs its base. {error.message}"
        raise type(error)(message, param=error.param, code=error.code) from error


def model_stack(source: ModelSource, settings: Settings) -> list[ModelSource]:
    """`source`, and what lies under it in turn. The last one holds the config and the full weights."""
    stack = [source]
    while stack[-1].is_adapter and (
        beneath := next(iter(stack[-1].beneath), None) or source_beneath(stack[-1], settings)
    ):
        stack[-1].beneath[:] = [beneath] if beneath.stored else []
        stack.append(beneath)
        if len(stack) > _MOST_ADAPTERS or any(beneath.folder == each.folder for each in stack[:-1]):
            raise ModelError(
                f"The bases under the adapter {source.name} lead to no full model. "
                f"Correct `base_model_name_or_path` in the {ADAPTER_CONFIG_FILE} of {stack[-2].name}."
            )
    return stack


def weights_source(source: ModelSource, settings: Settings) -> ModelSource:
    return model_stack(source, settings)[-1]


def folder_source(folder: Path, *, trust_remote_code: bool = False, marks: Sequence[str] = MODEL_MARKS) -> ModelSource:
    """A folder that the operator chose or that Prefloop wrote. Users' names go through `resolve_model`."""
    if not any((folder / mark).is_file() for mark in (MANIFEST_FILE, *marks)):
        raise ModelError(
            f"The folder {folder} has no {' or '.join(marks)}. Name a folder that `save_pretrained` wrote."
        )
    ref = BaseRef(origin="folder", name=str(folder), trust_remote_code=trust_remote_code)
    return _with_manifest(ModelSource(ref, folder, None))


def _folder_or_hub(
    name: str, settings: Settings, revision: str | None, trust_remote_code: bool, marks: Sequence[str]
) -> ModelSource:
    folder = find_folder(name, settings)
    check_trust(name, trust_remote_code, settings)
    if folder:
        return folder_source(folder, trust_remote_code=trust_remote_code, marks=marks)
    if "@" in name:
        raise NotFound(f"The model {name} is not published. See `prefloop models list`.", code="model_not_found")
    ref = BaseRef(origin="hub", name=name, revision=revision, trust_remote_code=trust_remote_code)
    return _hub_source(ref, settings, marks)


def check_trust(name: str, trust_remote_code: bool, settings: Settings) -> None:
    if trust_remote_code and not settings.allow_remote_code:
        raise Forbidden(f"{name} would run its own code. The operator allows that with PREFLOOP_ALLOW_REMOTE_CODE.")


def _hub_source(ref: BaseRef, settings: Settings, marks: Sequence[str]) -> ModelSource:
    snapshot = hub.find_snapshot(ref, settings.model_cache, marks)
    pinned = ref.model_copy(update={"revision": snapshot.name})
    return _with_manifest(ModelSource(pinned, snapshot, None, settings.model_cache))


def _with_manifest(source: ModelSource) -> ModelSource:
    """A version that was downloaded or pushed is still read as it was trained."""
    if source.file(MANIFEST_FILE) is None:
        return source
    try:
        return replace(source, manifest=read_manifest(source.folder))
    except (ValueError, AttributeError) as error:
        raise ModelError(f"{MANIFEST_FILE} of {source.name} is not a Prefloop manifest. Restore it.") from error
