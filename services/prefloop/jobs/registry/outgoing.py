"""A version's files as they leave, by download or push: in the form that stock transformers and peft load."""

from pathlib import Path

from prefloop.errors import NotFound
from prefloop.jobs.store import Store
from prefloop.rendering.pretrained import load_tokenizer
from prefloop.settings import Settings
from prefloop.spec.records import ModelVersion
from prefloop.storage.content import Content
from prefloop.storage.manifest import FORMAT_VERSION, MANIFEST_FILE, Manifest
from prefloop.storage.model_card import CARD_FILE, model_card
from prefloop.storage.model_source import ModelSource
from prefloop.storage.portable.files import ModelFiles
from prefloop.storage.portable.lora import Foundation, Lora, complete_adapter, location_of
from prefloop.storage.portable.merging import merge_into
from prefloop.storage.portable.padding import give_own_pad_token
from prefloop.storage.sources import find_published, resolve_base, unless_deleted


def version_source(store: Store, version: ModelVersion) -> ModelSource:
    try:
        source = find_published(version.id, store.settings)
    except NotFound as error:
        raise NotFound(
            f"{version.id} has just been deleted, or is not in this service's artifact folder or bucket. Check "
            "that all services share PREFLOOP_HOME or PREFLOOP_STORAGE_URL.",
            code=error.code,
        ) from error
    assert source is not None
    return source


def stored_files(source: ModelSource) -> dict[str, Content]:
    with unless_deleted(source):
        return {name: file.content() for name, file in source.files.open().items()}


def outgoing_files(source: ModelSource, settings: Settings) -> tuple[ModelFiles, Manifest]:
    """What is stored is never changed. From a folder, the result outlasts the deletion of the version."""
    assert source.manifest is not None
    with unless_deleted(source):
        files = ModelFiles.open(source.files)
        return files, _convert(files, source.manifest, source, settings)


def _convert(files: ModelFiles, manifest: Manifest, source: ModelSource, settings: Settings) -> Manifest:
    is_old = manifest.format_version == 1
    if is_old and manifest.weights == "lora":
        manifest = complete_adapter(files, manifest, _foundation(manifest, settings))
    if manifest.needs_published_base:  # which nobody else can fetch
        base = resolve_base(manifest.weights_base, settings)
        manifest = merge_into(files, manifest, ModelFiles.open(base.files)) or manifest
    if manifest.kind == "reward_model" and manifest.text_format.mode != "pair" and (is_old or files.changed):
        give_own_pad_token(files, load_tokenizer(source, settings))
    if files.changed:
        manifest = manifest.model_copy(update={"format_version": FORMAT_VERSION})
        files.put_manifest(manifest)
        if manifest.provenance:
            files.put(CARD_FILE, Content.of(model_card(manifest).encode()))
    return manifest


def _foundation(manifest: Manifest, settings: Settings) -> Foundation:
    """In format 1 an adapter lies on its starting model, be that an adapter too. The hub is not asked."""
    stages: list[Lora] = []
    ref = manifest.base
    while True:
        is_version = ref.origin == "published" or (ref.origin == "folder" and Path(ref.name, MANIFEST_FILE).is_file())
        base = resolve_base(ref, settings) if is_version else None
        if base is None or base.manifest is None or base.manifest.weights == "full":
            location = location_of(base) if base else ref.name
            return Foundation(ref, location, tuple(stages), other_head=manifest.text_format.mode == "pair")
        stages.insert(0, Lora.read(ModelFiles.open(base.files)))
        ref = base.manifest.weights_base
