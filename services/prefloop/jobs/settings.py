"""Settings of the services that use the database and the broker."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote

import httpx
from pydantic import Field, SecretStr, model_validator
from pydantic_settings import NoDecode

from prefloop.errors import Forbidden, InvalidInput
from prefloop.settings import CommaSeparated, Settings

# Standard Webhooks asks for 24 to 64 random bytes, in base64.
_SIGNING_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4}){8,21}([A-Za-z0-9+/]{2}(==)?|[A-Za-z0-9+/]{3}=?)?")
_MAKE_SECRET = '`echo "whsec_$(openssl rand -base64 32)"`'


class JobSettings(Settings):
    database_url: SecretStr | None = Field(None, description="A PostgreSQL URL. Default: SQLite under the home.")
    broker_url: SecretStr | None = Field(None, description="A Redis URL. Default: SQLite under the home.")
    lease_seconds: float = Field(30, ge=2, description="A worker that is silent for this long loses its job.")
    max_retries: int = Field(
        5, ge=0, description="How often in a row a job restarts after a crash without reaching a new checkpoint."
    )
    allowed_notify_urls: Annotated[list[str], NoDecode, CommaSeparated] = Field(
        [], repr=False, description="URLs that a spec may name in `notify`, each with those below it. Commas between."
    )
    notify_secret: SecretStr | None = Field(
        None, description="Signs notifications: `whsec_` and 24 to 64 random bytes in base64. None is sent without it."
    )

    @model_validator(mode="after")
    def _check_notify_settings(self) -> Self:
        # Not ValueErrors, with which pydantic would show the secrets.
        if self.notify_secret and not _SIGNING_SECRET.fullmatch(self.notify_secret.get_secret_value()):
            raise InvalidInput(
                "PREFLOOP_NOTIFY_SECRET must be whsec_ and 24 to 64 random bytes in base64. "
                f"Make one with {_MAKE_SECRET}."
            )
        for number, entry in enumerate(self.allowed_notify_urls, 1):
            if _plain_url(entry) is None:
                raise InvalidInput(
                    f"PREFLOOP_ALLOWED_NOTIFY_URLS: Entry {number} is not a URL, or holds a login, `*` or `..`. "
                    "Write each like https://chat.example.com/hooks, with commas between them."
                )
        return self

    def require_notify(self, url: str) -> SecretStr:
        """The secret that signs for `url`, if that is allowed. No error quotes a URL, which may be a key itself."""
        wanted = _plain_url(url)
        if not (wanted and any(_covers(httpx.URL(entry), wanted) for entry in self.allowed_notify_urls)):
            raise Forbidden(
                "This URL is not allowed. The operator allows it by listing it, or a URL above it, in "
                "PREFLOOP_ALLOWED_NOTIFY_URLS for the API and the workers."
            )
        if self.notify_secret is None:
            raise Forbidden(
                f"Notifications are signed, and there is no secret. The operator makes one with {_MAKE_SECRET}, and "
                "starts the API and the workers with it as PREFLOOP_NOTIFY_SECRET."
            )
        return self.notify_secret

    @property
    def database_file(self) -> Path:
        return self.home_dir / "prefloop.db"

    @property
    def broker_file(self) -> Path:
        return self.home_dir / "broker.db"


def _plain_url(text: str) -> httpx.URL | None:
    """As the sender will read it. None also for a path that the receiver might resolve to another."""
    try:
        url = httpx.URL(text)
        has_host = bool(url.host) and "*" not in unquote(url.host) and (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        return None
    climbs = ".." in re.split(r"[/\\;]", unquote(url.path))
    return url if url.scheme in ("http", "https") and has_host and not url.userinfo and not climbs else None


def _covers(allowed: httpx.URL, url: httpx.URL) -> bool:
    if allowed.query:
        return url == allowed
    above, path = (each.raw_path.partition(b"?")[0].rstrip(b"/") + b"/" for each in (allowed, url))
    return (url.scheme, url.netloc) == (allowed.scheme, allowed.netloc) and path.startswith(above)
