"""Files as a tar stream, whose length is known before its first byte."""

import tarfile
from collections.abc import Mapping
from datetime import datetime

from prefloop.storage.content import Content

TAR_TYPE = "application/x-tar"


def archive(files: Mapping[str, Content], modified: datetime) -> Content:
    """Not compressed: weights barely shrink, and a known length lets a client see that a download is whole."""
    parts = []
    for name, content in sorted(files.items()):
        info = tarfile.TarInfo(name)
        info.size, info.mtime = content.size, int(modified.timestamp())
        parts += [Content.of(info.tobuf()), content, Content.of(bytes(-content.size % tarfile.BLOCKSIZE))]
    return Content.joined([*parts, Content.of(bytes(2 * tarfile.BLOCKSIZE))])
