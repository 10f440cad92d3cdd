"""The AWS_* variables. obstore reads them itself, takes an empty one at its word, and panics on a malformed one."""

import os
import re
from pathlib import Path

from dotenv import dotenv_values
from pydantic import HttpUrl, ValidationError

from prefloop.storage.base import StorageError

# Without one of these, obstore would ask the cloud's metadata service, and wait long where there is none.
_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "AWS_SECRET_ACCESS_KEY",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "AWS_ROLE_ARN",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": None,
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_METADATA_ENDPOINT": None,
}
_WORDS = ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
_ADDRESSES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "AWS_METADATA_ENDPOINT")


def prepare_environment(url: str) -> None:
    """No message quotes a value, since a secret may stand in the wrong variable."""
    from_file = dotenv_values(".env")
    for name in [name for name in {*os.environ, *from_file} if name.startswith("AWS_")]:
        # Compose passes on what is unset as empty, and a Secret that was made from a file ends in a newline.
        if value := os.environ.get(name, "").strip() or (from_file.get(name) or "").strip():
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
    for name in _WORDS:
        if not re.fullmatch(r"[!-~]*", os.environ.get(name, "")):
            raise StorageError(f"{name} holds a space, or a character that is not ASCII. Copy its value again.")
    for name in _ADDRESSES:
        if name in os.environ and not _is_address(os.environ[name]):
            raise StorageError(f"{name} must be like https://host or http://host:port, without a login.")
    _require_credentials(url)


def _is_address(text: str) -> bool:
    try:
        HttpUrl(text)
    except ValidationError:
        return False
    return bool(re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", text, re.ASCII))


def _require_credentials(url: str) -> None:
    given = next((name for name in _CREDENTIALS if name in os.environ), None)
    if given is None:
        raise StorageError(
            f"There are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this "
            "service a role as docs/operations/storage.md describes."
        )
    if (companion := _CREDENTIALS[given]) and companion not in os.environ:
        raise StorageError(f"The credentials for {url} are not complete: {given} is set, and {companion} is not.")
    for name in (given, companion):
        if name and name.endswith("_FILE") and not os.access(Path(os.environ[name]), os.R_OK):
            raise StorageError(f"The credentials for {url} cannot be read. Mount the file that {name} names.")
