"""Whether all that a spec names exists here, and is allowed. Nothing here touches the network."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from prefloop.errors import Forbidden, ModelError, NotFound, SpecError
from prefloop.jobs.queue.queries import get_job, list_jobs
from prefloop.jobs.queue.transitions import check_references
from prefloop.jobs.registry.versions import list_versions
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.logs import redact
from prefloop.settings import Settings
from prefloop.spec.base import MODEL_REFERENCE, NAME_PATTERN
from prefloop.spec.data import HubDataset
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import KINDS
from prefloop.spec.model import ModelKind
from prefloop.spec.records import Job
from prefloop.storage.sources import find_folder, find_published
from prefloop.storage.tensors import UnreadableModel

HUB_REVISION = re.compile(rf"{NAME_PATTERN}/{NAME_PATTERN}@\w[\w./-]*")
# The hub's oldest models still answer to names without an owner.
_OWNERLESS_HUB_ID = re.compile(r"(distil|xlm-)?(bert|roberta|albert|xlnet|gpt2)(-(base|large|medium|x)[\w.-]*)?")
# In code and patterns: a URL whose login is a placeholder or a regular expression, and words after "Bearer".
_LOOKS_SECRET = re.compile(r"""://(?=[^/\s@]*(?:[][{}\\"']|\(\?|%s))|Bearer (?![\w.~+/=-]*\d)""")


def check_spec(store: Store, spec: JobSpec) -> None:
    check_references(store, spec)
    _refuse_secrets(spec.model_dump(mode="json"), "")
    _check_permissions(spec, store.settings)
    earlier = earlier_jobs(store, spec)
    rewards = {f"{field}.model" for field, _ in spec.reward_specs()}
    judges = {f"{field}.llm" for field, _ in spec.reward_specs()}
    for field, name in spec.named_models():
        with blaming(field):
            if field in rewards:
                _check_reward(store, name, earlier)
            elif field in judges:
                _check_llm(store, name, earlier)
            else:
                _is_ours(store.settings, name, earlier)


def earlier_jobs(store: Store, spec: JobSpec) -> dict[str, Job]:
    """The unfinished jobs that this one waits for, directly or not, by the name that each will publish."""
    found: dict[str, Job] = {}
    pending = list(spec.after)
    while pending:
        if (job_id := pending.pop()) in found:
            continue
        try:
            job = get_job(store, job_id)
        except NotFound:  # an earlier job of an earlier job, since deleted
            continue
        if job.status != "succeeded":
            found[job_id] = job
            pending += job.spec["after"]
    return {job.name: job for job in found.values() if KINDS[job.kind].makes}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Something that a spec names and cannot have is a fault of the spec, not of the route or the key."""
    try:
        yield
    except (NotFound, Forbidden) as error:
        raise SpecError(f"{field}: {error.message}", param=field) from error


@contextmanager
def as_spec_error() -> Iterator[None]:
    """A sound model that is asked for what it cannot do is a fault of the spec, too."""
    try:
        yield
    except UnreadableModel:
        raise
    except ModelError as error:
        raise SpecError(error.message, param=error.param) from error


def _check_permissions(spec: JobSpec, settings: JobSettings) -> None:
    with blaming("notify.url"):
        if spec.notify:
            settings.require_notify(spec.notify.url)
    with blaming("model.trust_remote_code"):
        if spec.model.trust_remote_code:
            _check_remote_code(settings)
    for field, source in spec.datasets():
        with blaming(f"{field}.hub"):
            if isinstance(source, HubDataset):
                find_folder(source.hub, settings)
    for field, reward in spec.reward_specs():
        with blaming(f"{field}.url"):
            if reward.url and not settings.allows_reward_url(reward.url):
                raise Forbidden("The operator allows an outside URL by listing it in PREFLOOP_ALLOWED_REWARD_URLS.")
        with blaming(f"{field}.python"):
            if reward.python:
                settings.require_reward_code()


def _check_remote_code(settings: Settings) -> None:
    if not settings.allow_remote_code:
        raise Forbidden("This model would run its own code. The operator allows that with PREFLOOP_ALLOW_REMOTE_CODE.")


def _is_ours(settings: Settings, name: str, earlier: dict[str, Job]) -> bool:
    """Whether a model is or will be published, or is an allowed folder. Any other name may be a hub id."""
    if name.partition("@")[0] in earlier and MODEL_REFERENCE.fullmatch(name):
        return True
    if source := find_published(name, settings):
        if source.ref.trust_remote_code:
            _check_remote_code(settings)
        return True
    return find_folder(name, settings) is not None


def _check_reward(store: Store, name: str, earlier: dict[str, Job]) -> None:
    if HUB_REVISION.fullmatch(name) or _is_ours(store.settings, name, earlier):
        return
    if "/" in name or _OWNERLESS_HUB_ID.fullmatch(name):
        return
    raise _unpublished(store, name, "reward_model", "Write a hub model as owner/name.")


def _check_llm(store: Store, name: str, earlier: dict[str, Job]) -> None:
    """Only published policies chat."""
    is_awaited = MODEL_REFERENCE.fullmatch(name) and name.partition("@")[0] in earlier
    if not (is_awaited or find_published(name, store.settings)):
        remedy = "Name a published policy, or add the `url` of an OpenAI-compatible server that has this model."
        raise _unpublished(store, name, "policy", remedy)
    _is_ours(store.settings, name, earlier)  # it may bring code that is not allowed


def _unpublished(store: Store, name: str, kind: ModelKind, remedy: str) -> NotFound:
    for job in list_jobs(store, name=name).data:
        if KINDS[job.kind].makes == kind and job.status in ("queued", "running"):
            return NotFound(f"{name} is not published yet. To wait for it, add `after: [{job.id}]`.")
    published = [version.name for version in list_versions(store, kind=kind, limit=1000).data]
    near = get_close_matches(name, published, n=1)
    hint = f"Did you mean `{near[0]}`?" if near else "See `prefloop models list`."
    return NotFound(f"No model named {name} is published. {hint} {remedy}")


def _refuse_secrets(value: Any, field: str) -> None:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_secrets(child, f"{field}.{key}".lstrip("."))
    elif isinstance(value, str):
        text = _LOOKS_SECRET.sub(" ", value) if field.startswith(("rewards.", "judge.")) else value
        if (redacted := redact(text)) == text:
            return
        lines = enumerate(zip(text.split("\n"), redacted.split("\n"), strict=False), 1)
        where = f"Line {next(number for number, (old, new) in lines if old != new)}" if "\n" in text else "This"
        raise SpecError(
            f"{field}: {where} holds a key, token or password, and a spec is stored and shown. "
            "Remove it; the operator gives secrets to the services through their environment.",
            param=field,
        )
