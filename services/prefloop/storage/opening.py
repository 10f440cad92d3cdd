"""The storage that the settings name."""

from functools import cache
from pathlib import Path

from prefloop.settings import Settings
from prefloop.storage.base import Storage
from prefloop.storage.folder import FolderStorage


def open_storage(settings: Settings) -> Storage:
    """No request is made yet. A process has one for each bucket, which keeps its connections."""
    if not settings.has_bucket:
        return FolderStorage(settings.artifact_dir)
    patience_seconds = settings.storage_wait_seconds if settings.waits_for_storage else 0
    return _bucket(settings.storage_url, settings.artifact_dir, settings.storage_cache_size, patience_seconds)


@cache
def _bucket(url: str, root: Path, cache_bytes: int, patience_seconds: float) -> Storage:
    from prefloop.storage.bucket.cache import Cache
    from prefloop.storage.bucket.objects import Objects
    from prefloop.storage.bucket.storage import BucketStorage

    return BucketStorage(Objects(url, patience_seconds), Cache(root, cache_bytes))
