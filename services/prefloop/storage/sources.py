"""From a model's name, as a user writes it, to where its files are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefloop.errors import Forbidden, ModelError, NotFound, Unavailable
from prefloop.settings import Settings
from prefloop.spec.base import MODEL_REFERENCE, NAME_PATTERN
from prefloop.storage.layout import Layout
from prefloop.storage.manifest import MANIFEST_FILE, BaseRef, Manifest, read_manifest

MODEL_MARKS = ("config.json",)
TOKENIZER_MARKS = ("config.json", "tokenizer_config.json", "tokenizer.json")

_HUB_ID = re.compile(rf"({NAME_PATTERN}/)?{NAME_PATTERN}")


@dataclass(frozen=True)
class ModelSource:
    """A pinned model. For a hub model, `folder` holds only what has been downloaded so far."""

    ref: BaseRef
    folder: Path
    manifest: Manifest | None
    cache: Path | None = None

    @property
    def name(self) -> str:
        return self.ref.name

    def pretrained_arguments(self) -> dict[str, Any]:
        """What any `from_pretrained` needs in order to find this model."""
        arguments: dict[str, Any] = {"trust_remote_code": self.ref.trust_remote_code}
        if self.ref.origin != "hub":
            return arguments | {"pretrained_model_name_or_path": str(self.folder)}
        return arguments | {
            "pretrained_model_name_or_path": self.name,
            "revision": self.ref.revision,
            "cache_dir": self.cache,
        }


def find_published(name: str, settings: Settings) -> ModelSource | None:
    """The version that `name` or `name@version` means now, or None if no published model has that name."""
    match = MODEL_REFERENCE.fullmatch(name)
    if match is None:
        return None
    layout = Layout(settings.artifact_dir)
    versions = layout.model_versions(match[1])
    if not versions and match[2] is None:
        return None
    version = int(match[2]) if match[2] else versions[-1]
    if version not in versions:
        known = f"Its versions are {', '.join(map(str, versions))}." if versions else "See `prefloop models list`."
        raise NotFound(f"The model {name} is not published. {known}", code="model_not_found")
    folder = layout.model_version(match[1], version)
    manifest = read_manifest(folder)
    ref = BaseRef(origin="published", name=f"{match[1]}@{version}", trust_remote_code=manifest.base.trust_remote_code)
    return ModelSource(ref, folder, manifest)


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
    source = find_published(name, settings)
    if source is None and (folder := find_folder(name, settings)):
        source = folder_source(folder, trust_remote_code=trust_remote_code, marks=marks)
    if (trust_remote_code or (source and source.ref.trust_remote_code)) and not settings.allow_remote_code:
        raise Forbidden(f"{name} would run its own code. The operator allows that with PREFLOOP_ALLOW_REMOTE_CODE.")
    return source or _hub_source(
        BaseRef(origin="hub", name=name, revision=revision, trust_remote_code=trust_remote_code), settings, marks
    )


def resolve_base(ref: BaseRef, settings: Settings) -> ModelSource:
    """The very model that a manifest or checkpoint recorded, whatever has been published since."""
    if ref.origin == "hub" and (settings.allow_remote_code or not ref.trust_remote_code):
        return _hub_source(ref, settings)
    return resolve_model(ref.name, settings, trust_remote_code=ref.trust_remote_code)


def weights_source(source: ModelSource, settings: Settings) -> ModelSource:
    """The model that holds the config and full weights: `source` itself, or the base under its adapters."""
    while source.manifest is not None and source.manifest.weights == "lora":
        source = resolve_base(source.manifest.base, settings)
    return source


def folder_source(folder: Path, *, trust_remote_code: bool = False, marks: Sequence[str] = MODEL_MARKS) -> ModelSource:
    """A folder that the operator chose or that Prefloop wrote. Users' names go through `resolve_model`."""
    manifest = read_manifest(folder) if (folder / MANIFEST_FILE).is_file() else None
    if manifest is None and not any((folder / mark).is_file() for mark in marks):
        raise ModelError(
            f"The folder {folder} has no {' or '.join(marks)}. Name a folder that `save_pretrained` wrote."
        )
    ref = BaseRef(origin="folder", name=str(folder), trust_remote_code=trust_remote_code)
    return ModelSource(ref, folder, manifest)


def _download_mark(ref: BaseRef, settings: Settings, marks: Sequence[str]) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(ref.name, marks[0], revision=ref.revision, cache_dir=settings.model_cache))
    except errors.EntryNotFoundError:
        if len(marks) == 1:
            raise
    return _download_mark(ref, settings, marks[1:])


def _hub_source(ref: BaseRef, settings: Settings, marks: Sequence[str] = MODEL_MARKS) -> ModelSource:
    from huggingface_hub import errors, is_offline_mode

    if Path(ref.name).is_dir():  # transformers would read that folder in the hub's place
        raise Forbidden(
            f"{ref.name} is also a folder in the service's working directory. To use the folder, the operator adds "
            "its parent to PREFLOOP_MODEL_DIRS; to use the hub's model, start the service elsewhere."
        )
    try:
        snapshot = _download_mark(ref, settings, marks).parent  # the cache names a snapshot after its commit
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{ref.name} is gated. Accept its terms on the hub, and set HF_TOKEN for the worker and the reward server."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise NotFound(f"{ref.name} has no revision {ref.revision}. Check the branch, tag or commit.") from error
    except (OSError, ValueError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        if is_offline_mode():
            message = f"The model {ref.name} is not published or cached, and HF_HUB_OFFLINE is set. Check the name."
            raise NotFound(message, code="model_not_found") from error
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if not isinstance(error, errors.HFValidationError) and (response is None or response.status_code >= 429):
            raise Unavailable(
                f"{ref.name} is not published or cached, and the hub cannot be reached. Check the name and the network."
            ) from error
        raise NotFound(
            f"The model {ref.name} is not published here, and the hub has no such transformers model. "
            "Check the name; for a private model, set HF_TOKEN.",
            code="model_not_found",
        ) from error
    return ModelSource(ref.model_copy(update={"revision": snapshot.name}), snapshot, None, settings.model_cache)
