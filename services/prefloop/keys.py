"""The file of generated keys, which the services of one installation share."""

import hmac
import os
import secrets
import tempfile
from pathlib import Path

from pydantic import BaseModel

from prefloop.errors import Forbidden, InvalidInput
from prefloop.files import read_record


class Keys(BaseModel):
    format_version: int = 1
    admin: str
    read: str
    score: str

    @property
    def rate(self) -> str:
        """Derived one way from the admin key, so that a file from before there were rating keys has one too."""
        return f"pl_rate_{hmac.digest(self.admin.encode(), b'rate', 'sha256')[:24].hex()}"


def read_keys(path: Path) -> Keys | None:
    """None if there is no such file. A file that cannot be used is an error: it must not leave a server open."""
    try:
        return read_record(path, Keys)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise Forbidden(f"{path} cannot be read. Run as the user who owns it.") from error
    except (ValueError, AttributeError) as error:
        raise InvalidInput(f"{path} is damaged. Delete it, and run `prefloop keys` for new keys.") from error


def create_keys(path: Path, *, replace: bool = False) -> Keys:
    """Generate the keys unless they exist. Callers that race all get the same ones."""
    if not replace and (existing := read_keys(path)):
        return existing
    keys = Keys(admin=_new_key("admin"), read=_new_key("read"), score=_new_key("score"))
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, staging = tempfile.mkstemp(dir=path.parent)  # readable by its owner alone
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(keys.model_dump_json(indent=2))
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(staging, path)
    except FileExistsError:
        return read_record(path, Keys)
    finally:
        Path(staging).unlink(missing_ok=True)
    return keys


def _new_key(role: str) -> str:
    return f"pl_{role}_{secrets.token_hex(24)}"
