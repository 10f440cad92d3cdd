"""What is tried at a service's start, so that a bucket which would fail it later stops it now."""

import uuid
from contextlib import suppress

from prefloop.storage.base import StorageError
from prefloop.storage.bucket.connection import Refused, Taken
from prefloop.storage.bucket.objects import Objects

START_SECONDS = 60
"""The bucket's server may be starting too."""
CHECK_PREFIX = "check-"


def check_bucket(objects: Objects, *, writes: bool) -> None:
    objects.reach(START_SECONDS)  # first, since some servers make a missing bucket for whoever writes to it
    key = f"{CHECK_PREFIX}{uuid.uuid4().hex}"
    try:
        objects.exists(key)
    except Refused as error:
        raise StorageError(
            f"The bucket of {objects.url} refuses to say that an object is missing. Give this service s3:GetObject, "
            "and s3:ListBucket without a condition on the prefix."
        ) from error
    if writes:
        _require_conditional_writes(objects, key)


def _require_conditional_writes(objects: Objects, key: str) -> None:
    objects.put(key, b"first", patience_seconds=START_SECONDS)
    try:
        with suppress(Taken):
            objects.put(key, b"second", "create")
            raise _ignores(objects, "If-None-Match")
        with suppress(Taken):
            objects.put(key, b"second", {"e_tag": f'"{"0" * 32}"'})
            raise _ignores(objects, "If-Match")
    finally:
        objects.delete([key])


def _ignores(objects: Objects, header: str) -> StorageError:
    return StorageError(
        f"The server of {objects.url} ignores `{header}`, so two writers could overwrite each other. Upgrade it, or "
        "use another."
    )
