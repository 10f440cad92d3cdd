"""Pushing a version to the Hugging Face Hub, so that the repository holds that version and nothing else."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from prefloop.errors import Conflict, Forbidden, ModelError, Unavailable
from prefloop.jobs.registry.outgoing import outgoing_files, version_source
from prefloop.jobs.registry.pushes import Pushed
from prefloop.jobs.store import Store
from prefloop.rendering.pretrained import first_sentence
from prefloop.settings import Settings
from prefloop.spec.records import HubPush, ModelVersion
from prefloop.storage.hub import http_status
from prefloop.storage.manifest import Manifest, read_manifest
from prefloop.storage.model_card import CARD_FILE, model_card
from prefloop.storage.model_source import ModelSource
from prefloop_worker.supervisor.process import child_environment

_KEPT = {".gitattributes"}  # it tells git which files are large
_TRANSIENT = (None, 408, 412, 429, 500, 502, 503, 504)  # 412: someone else has committed meanwhile


def push_version(store: Store, version: ModelVersion) -> Pushed:
    """With this process's HF_TOKEN. The repository is checked first, since merging may take long."""
    from huggingface_hub import get_token

    target, source = version.hub_push, version_source(store, version)
    assert target is not None
    if get_token() is None:
        raise Forbidden("The worker has no HF_TOKEN. Set it to a token that may write to the repository.")
    url = _create(target)
    with store.storage.working_in(source.folder), _scratch(source.folder) as scratch:
        source.fetch()
        paths, manifest = _prepare(source, store.settings, scratch, merged=target.merged)
        paths[CARD_FILE] = scratch / CARD_FILE
        paths[CARD_FILE].write_bytes(model_card(manifest, target.repo).encode())
        _replace_files(target, paths, f"Add {version.id}")
    base = manifest.weights_base
    if manifest.weights == "lora" and base.origin == "folder":
        caveat = f"{target.repo} needs its base, the folder {base.name}. For those who lack that, push it merged."
        return Pushed(url, caveat)
    return Pushed(url, None)


@contextmanager
def _scratch(version: Path) -> Iterator[Path]:
    """Beside the version, since a temporary disk may be too small. A push that was killed is run again, and tidies."""
    prefix = f".push-{version.name}-"
    for left in version.parent.glob(f"{prefix}*"):
        shutil.rmtree(left, ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(prefix=prefix, dir=version.parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise Unavailable(f"Its files could not be read or written under PREFLOOP_HOME ({error.strerror}).") from error


def _prepare(
    source: ModelSource, settings: Settings, scratch: Path, *, merged: bool
) -> tuple[dict[str, Path], Manifest]:
    files, manifest = outgoing_files(source, settings)
    if manifest.needs_published_base or (merged and manifest.weights == "lora"):
        folder = scratch / "merged"
        _export(source, settings, folder)
        return {path.name: path for path in folder.iterdir()}, read_manifest(folder)
    files.write_changes(scratch)
    return {name: (scratch if name in files.changed else source.folder) / name for name in files.contents}, manifest


def _export(source: ModelSource, settings: Settings, folder: Path) -> None:
    """On the CPU, and in a process of its own, which gives its memory back and cannot take the worker down."""
    command = [sys.executable, "-m", "prefloop_worker.exporter", source.name, str(folder)]
    environment = child_environment(settings) | {"CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        lines = child.stdout.read().splitlines()
        if child.wait():
            killed = "The merging was killed, most likely for lack of memory: it needs 4 bytes for each weight."
            raise ModelError(lines[-1] if lines and child.returncode > 0 else killed)


_patiently = retry(
    retry=retry_if_exception_type(Unavailable), stop=stop_after_attempt(5), wait=wait_exponential(), reraise=True
)


@_patiently
def _create(target: HubPush) -> str:
    with _hub(target) as hub:
        url = hub.create_repo(target.repo, private=target.private, exist_ok=True)
        _checked_info(hub, target)
    return str(url)


@_patiently
def _replace_files(target: HubPush, paths: dict[str, Path], message: str) -> None:
    """In one commit, so that no reader finds a mix. Earlier files stay in the repository's history."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    with _hub(target) as hub:
        info = _checked_info(hub, target)
        others = {each.rfilename for each in info.siblings} - paths.keys() - _KEPT
        operations = [CommitOperationDelete(name, is_folder=False) for name in sorted(others)]
        additions = [CommitOperationAdd(name, path) for name, path in paths.items()]
        hub.create_commit(target.repo, [*operations, *additions], commit_message=message, parent_commit=info.sha)
        # A .gitignore there makes the hub pass over files without a word. It is gone for the next try.
        if missing := paths.keys() - {each.rfilename for each in hub.model_info(target.repo).siblings}:
            raise Unavailable(f"{target.repo} did not take {min(missing)}.")


def _checked_info(hub: Any, target: HubPush) -> Any:
    info = hub.model_info(target.repo)
    if info.private != target.private:
        actual, asked = ("private", "public") if info.private else ("public", "private")
        flag = "leave out --public" if info.private else "add --public"
        raise Conflict(
            f"{target.repo} is {actual}, and this push asks for a {asked} repository. Change that on the hub, name "
            f"another, or set `private: {str(info.private).lower()}` (in a command, {flag})."
        )
    return info


@contextmanager
def _hub(target: HubPush) -> Iterator[Any]:
    from huggingface_hub import HfApi

    try:
        yield HfApi()
    except (Conflict, Unavailable):
        raise
    except Exception as error:  # the hub's client, its HTTP library and its uploader each have their own errors
        status = http_status(error)
        if status in (401, 403):
            raise Forbidden(f"The worker's HF_TOKEN may not write to {target.repo}. Use a token that may.") from error
        reason = f"it answered {status}" if status and status >= 500 else first_sentence(error).rstrip(".")
        kind = Unavailable if status in _TRANSIENT else Conflict
        raise kind(f"The upload to {target.repo} failed ({reason}).") from error
