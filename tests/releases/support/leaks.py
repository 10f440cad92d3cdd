"""Finding what a frozen release gives away about the machine that it was frozen on."""

import io
import re
import tarfile
import zipfile

from tests.releases.support.release import HOST

_LEAKS = {
    "a path": r"(?:^|(?<=[\s\"'`=(\[])|(?<=\\n)|(?<=file://))/(?!v1/|models/|dashboard/)[\w.-]{2,}/[\w./-]+"
    r"|\b[A-Z]:\\+\w{2,}\\",
    "a host": rf"(?:\bhost\\?\": ?\\?\"|started on )(?!{HOST}\b)[\w.-]+",
    "an address": r"://(?:[^\s/@]+@)?(?:localhost|[\d.]+|\[[\da-f:]+\]|[\w.-]+:\d+)",
    "an owner": r"\bOWNER TO \S+|\bowned by \S+",
}


def leaks(folder):
    """Each as a sentence."""
    return [
        f"{name} holds {what}: {match[0]}"
        for name, text in texts(folder)
        for what, pattern in _LEAKS.items()
        # The client's source names its default addresses.
        if what != "an address" or not name.endswith(".py")
        for match in re.finditer(pattern, text, re.MULTILINE)
    ]


def texts(folder):
    """The name and the text of each file, also of those in archives."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield from _texts(str(path.relative_to(folder)), path.read_bytes())


def _texts(name, content):
    if name.endswith(".tar.xz"):
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for member in archive:
                owner = member.uname or member.gname or member.uid or member.gid
                header = f"{member.name} {member.linkname}" + (f" owned by {owner}" if owner else "")
                yield f"{name}: the entry of {member.name}", header
                if member.isfile():
                    yield from _texts(f"{name}: {member.name}", archive.extractfile(member).read())
    elif zipfile.is_zipfile(io.BytesIO(content)):  # as torch's files are
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from _texts(f"{name}: {member}", archive.read(member))
    else:
        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = "\0"
        # Of a binary file, runs that are too long to be numbers that only look like text.
        yield name, b"\n".join(re.findall(rb"[ -~]{10,}", content)).decode() if "\0" in text else text
