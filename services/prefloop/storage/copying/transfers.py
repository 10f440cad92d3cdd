"""Bringing one thing into the bucket, and reading it back. What is there already, and sound, is not sent again."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from prefloop.errors import Conflict
from prefloop.storage.base import DamagedFile, StoredFile, no_pulse
from prefloop.storage.bucket.connection import Missing, Taken
from prefloop.storage.bucket.folders import INDEX_SUFFIX, UPLOAD_PREFIX, Index, RemoteFile, file_key, read_index
from prefloop.storage.bucket.logs import RemoteLog, block_key, send_blocks
from prefloop.storage.bucket.objects import Objects
from prefloop.storage.content import Content, OpenFile
from prefloop.storage.copying.inventory import Item

Outcome = Literal["copied", "present", "replaced", "newer"]
Advance = Callable[[int], None]
"""Is told of bytes that have been read back."""

_DIFFERS = "The bucket holds another under this name."


def copy_folder(objects: Objects, item: Item, advance: Advance) -> Outcome:
    paths, files = _describe(item.path)
    outcome: Outcome = "present"
    try:
        stored = read_index(objects, item.key).files
    except Missing:
        stored, outcome = files, "copied"
    except DamagedFile:
        stored, outcome = files, "replaced"
    if _contents(stored) != _contents(files):
        raise Conflict(_DIFFERS)
    sent = [
        _ensure(RemoteFile(objects, file_key(item.key, name, file), file), paths[name], advance)
        for name, file in stored.items()
    ]
    if outcome == "present":
        return "replaced" if any(sent) else "present"
    index = Index(files=files).model_dump_json(indent=2).encode()
    with suppress(Taken):
        objects.put(item.key + INDEX_SUFFIX, index, "create" if outcome == "copied" else "overwrite")
    if _contents(read_index(objects, item.key).files) != _contents(files):
        raise Conflict(_DIFFERS)
    return outcome


def _describe(folder: Path) -> tuple[dict[str, Path], dict[str, StoredFile]]:
    """The upload's id follows from the files, so a run that was killed is taken up where it stopped."""
    paths: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, onerror=_raise):
        if link := next((name for name in (*folders, *names) if Path(parent, name).is_symlink()), None):
            raise Conflict(f"{link} in it is a symbolic link. Put the file itself there.")
        paths |= {Path(parent, name).relative_to(folder).as_posix(): Path(parent, name) for name in names}
    facts = {name: (path.stat().st_size, _sha256(OpenFile(path).content())) for name, path in sorted(paths.items())}
    upload = UPLOAD_PREFIX + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
    return paths, {name: StoredFile(upload=upload, size=size, sha256=sha) for name, (size, sha) in facts.items()}


def _ensure(file: RemoteFile, path: Path, advance: Advance) -> bool:
    """Whether it had to be sent."""
    if _is_sound(file, advance):
        return False
    file.objects.upload(file.key, OpenFile(path).content(), no_pulse)
    if not _is_sound(file, advance):
        raise DamagedFile(f"{file.key} reads back other than it was sent. Check both disks, and copy again.")
    return True


def _is_sound(file: RemoteFile, advance: Advance) -> bool:
    read = 0
    with suppress(Missing, DamagedFile):
        if file.objects.size(file.key) == file.size:
            for chunk in file.content().chunks():
                read += len(chunk)
                advance(len(chunk))
            return True
    advance(-read)
    return False


def copy_log(objects: Objects, item: Item, *, is_ours: bool) -> Outcome:
    """`is_ours` if an earlier run copied it. No service goes on with an attempt that began elsewhere."""
    own = OpenFile(item.path).content()

    def is_there() -> bool:
        return _sha256(RemoteLog(objects, item.key).content()) == _sha256(own)

    try:
        if is_there():
            return "present"
        found = RemoteLog(objects, item.key).content()
        is_start = found.size < own.size and _sha256(found) == _sha256(OpenFile(item.path).content(0, found.size))
        if not (is_ours or is_start):
            raise Conflict(_DIFFERS)
        outcome: Outcome = "replaced"
    except Missing:
        outcome = "copied"
    if not send_blocks(objects, item.key, item.path, 0):
        objects.put(block_key(item.key, 0), b"")
    if not is_there():
        raise Conflict("It was being written to. Stop the workers, and copy again.")
    return outcome


def copy_file(objects: Objects, item: Item, earlier_sha256: str | None) -> tuple[Outcome, str]:
    """`earlier_sha256` is of what an earlier run copied. Returns that of the home's file, too."""
    own = item.path.read_bytes()
    sha256 = _sha256(Content.of(own))
    if seen := objects.see(item.key):
        if (found := objects.get(item.key)) == own:
            return "present", sha256
        if item.form == "output" and earlier_sha256 is None:
            raise Conflict(_DIFFERS)
        is_moved = item.form == "aliases" and _sha256(Content.of(found)) != earlier_sha256 and _is_json(found)
        if is_moved or seen.attempt:
            return "newer", sha256
    with suppress(Taken):
        objects.put(item.key, own, {"e_tag": seen.e_tag} if seen else "create")
    if objects.get(item.key) != own:
        raise Conflict("It changed in the bucket while it was copied. Stop the services, and copy again.")
    return ("replaced" if seen else "copied"), sha256


def _contents(files: dict[str, StoredFile]) -> dict[str, tuple[int, str]]:
    return {name: (file.size, file.sha256) for name, file in files.items()}


def _sha256(content: Content) -> str:
    digest = hashlib.sha256()
    for chunk in content.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def _raise(error: OSError) -> None:
    raise error
