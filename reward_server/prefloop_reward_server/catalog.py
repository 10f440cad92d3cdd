"""From the name in a request to a pinned model, and who may use which."""

import asyncio
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from prefloop.errors import Forbidden, InvalidInput, ModelError, NotFound, PrefloopError
from prefloop.spec.base import NAME_PATTERN
from prefloop.storage.aliases import read_aliases
from prefloop.storage.model_source import ModelSource
from prefloop.storage.opening import open_storage
from prefloop.storage.sources import (
    check_trust,
    find_folder,
    find_published,
    folder_source,
    is_folder_name,
    resolve_base,
    resolve_model,
)
from prefloop_reward_server.published import PublishedNames
from prefloop_reward_server.settings import RewardServerSettings

_REMEMBERED_NAMES = 1024
_REVISION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,199}")


@dataclass(frozen=True)
class StartingModel(ModelSource):
    """The weights that `tuned`'s job started from. They are fed as `tuned` is, so only training tells the two apart."""

    tuned: ModelSource = field(kw_only=True)


def pinned_name(source: ModelSource) -> str:
    if isinstance(source, StartingModel):
        return f"{source.tuned.name}:start"
    return f"{source.name}@{source.ref.revision}" if source.ref.origin == "hub" else source.name


def writes_replies(source: ModelSource) -> bool:
    return isinstance(source, StartingModel) or is_published_policy(source)


def is_published_policy(source: ModelSource) -> bool:
    return source.ref.origin == "published" and source.manifest is not None and source.manifest.kind == "policy"


def published_policies(settings: RewardServerSettings) -> Iterator[tuple[str, ModelSource]]:
    """Each name that means a policy: a model's bare one, its aliases', and then its versions', newest first."""
    storage = open_storage(settings)
    for model in sorted(storage.subfolders(storage.layout.models)):
        versions = storage.model_versions(model) if re.fullmatch(NAME_PATTERN, model) else []
        aliases: list[str] = []
        with suppress(PrefloopError, ValueError, OSError):
            aliases = sorted(read_aliases(storage, model))
        for name in (model, *(f"{model}@{each}" for each in [*aliases, *reversed(versions)])):
            with suppress(PrefloopError, ValueError, OSError):  # a damaged version must not hide the others
                if (source := find_published(name, settings)) and is_published_policy(source):
                    yield name, source


class Catalog:
    """Used from the event loop only.

    A hub id keeps the commit that it first resolved to: scores do not change under a client, and do not wait for
    the hub.
    """

    def __init__(self, settings: RewardServerSettings) -> None:
        self._settings = settings
        self._listed = [*filter(None, [settings.reward_model]), *settings.reward_public_models]
        self._published = PublishedNames(settings)
        self._public: set[str] = set()
        self._remembered: dict[str, ModelSource] = {}
        # Threads of its own, so that a hub that hangs holds up no request for a model that is known.
        self._lookups = ThreadPoolExecutor(4, thread_name_prefix="hub-lookup")

    async def resolve(self, name: str | None, *, restricted: bool = False) -> ModelSource:
        """A `restricted` caller reaches only published models and those that the operator lists."""
        name = name or self._settings.reward_model
        if name is None:
            raise InvalidInput(
                "No model is named, and this server has no default. Name one in the request, or in the URL of a "
                "compatible route (/models/NAME/…), or have the operator set PREFLOOP_REWARD_MODEL.",
                param="model",
                code="no_default_model",
            )
        if source := await self._published.find(name):
            if is_published_policy(source):  # loading would refuse it only after evicting
                raise ModelError(f"{source.name} is a policy, and gives no scores. Name a reward model.", param="model")
            return self._permitted(source)
        if source := await self._find_listed(name):
            return source
        if restricted:
            raise Forbidden(
                f"{name!a} is not published, and the score-only key reaches no other models than those in "
                "PREFLOOP_REWARD_PUBLIC_MODELS. Check the name, or ask the operator to list it.",
                param="model",
            )
        return await self._look_up(name, listed=False)

    async def resolve_policy(self, name: str) -> ModelSource:
        """Only published policies chat, so every key reaches the same ones."""
        source = await self._published.find(name)
        if source is None:
            raise NotFound(
                f"No policy is published as {name!a}. `prefloop models list` and GET /v1/models show those that are.",
                param="model",
                code="model_not_found",
            )
        if not is_published_policy(source):
            raise ModelError(f"{source.name} is a reward model, and writes no replies. Name a policy.", param="model")
        return self._permitted(source)

    async def starting_model(self, policy: ModelSource, *, restricted: bool) -> StartingModel:
        """It need not be published, and may have to be downloaded, so a `restricted` caller does not reach it."""
        if restricted:
            raise Forbidden(
                "starting_model: Only the admin key chats with a policy's starting model. Leave it out.",
                param="starting_model",
            )
        assert policy.manifest is not None
        loop = asyncio.get_running_loop()
        base = await loop.run_in_executor(self._lookups, resolve_base, policy.manifest.base, self._settings)
        return StartingModel(base.ref, base.folder, base.manifest, base.cache, stored=base.stored, tuned=policy)

    def is_public(self, source: ModelSource) -> bool:
        return source.ref.origin == "published" or pinned_name(source) in self._public

    def close(self) -> None:
        self._published.close()
        self._lookups.shutdown(wait=False, cancel_futures=True)

    def _permitted(self, published: ModelSource) -> ModelSource:
        check_trust(published.name, published.ref.trust_remote_code, self._settings)
        return published

    async def _find_listed(self, name: str) -> ModelSource | None:
        """A listed model answers to the name in the list and to its pinned name, and to no other revision."""
        if name in self._listed:
            return await self._look_up(name, listed=True)
        for entry in self._listed:
            if _split_revision(entry)[0] == _split_revision(name)[0] or name in self._folders_for(entry):
                source = await self._look_up(entry, listed=True)
                if pinned_name(source) == name:
                    return source
        return None

    def _folders_for(self, entry: str) -> list[str]:
        roots = [Path(), *self._settings.model_dirs]
        return [str((root.expanduser() / Path(entry).expanduser()).resolve()) for root in roots]

    async def _look_up(self, name: str, *, listed: bool) -> ModelSource:
        source = self._remembered.get(name)
        if source is None:
            source = await asyncio.get_running_loop().run_in_executor(self._lookups, self._locate, name, listed)
            if source.ref.origin != "published":
                self._remembered |= {name: source, pinned_name(source): source}
            for oldest in list(self._remembered)[:-_REMEMBERED_NAMES]:
                del self._remembered[oldest]
        if listed:
            self._public.add(pinned_name(source))
        return source

    def _locate(self, name: str, listed: bool) -> ModelSource:
        """Only the operator's own entries may be folders anywhere, or bring code."""
        trusted = listed and self._settings.allow_remote_code
        if listed and (folder := Path(name).expanduser()).is_dir():
            return folder_source(folder.resolve(), trust_remote_code=trusted)
        model, revision = _split_revision(name)
        if revision is not None and (find_published(model, self._settings) or find_folder(model, self._settings)):
            raise NotFound(
                f"{model} has no version {revision}. Use a version number or an alias, or leave it out for the newest.",
                param="model",
                code="model_not_found",
            )
        return resolve_model(model, self._settings, revision=revision, trust_remote_code=trusted)


def _split_revision(name: str) -> tuple[str, str | None]:
    """`id@revision` as its parts. A folder's name may hold an @ too, and stays whole."""
    model, _, revision = name.partition("@")
    if _REVISION.fullmatch(revision) and ".." not in revision and not is_folder_name(model):
        return model, revision
    return name, None
