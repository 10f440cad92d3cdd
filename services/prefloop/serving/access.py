"""Who may call what. The check runs before routing and before the body is read, so a new route starts closed."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from enum import IntEnum
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from prefloop.errors import Forbidden, InvalidInput, PrefloopError, Unauthorized
from prefloop.serving.errors import error_response
from prefloop.serving.settings import ServerSettings
from prefloop.settings import is_loopback


class Role(IntEnum):
    PUBLIC = 0
    RATE = 1
    SCORE = 2
    READ = 3
    ADMIN = 4

    def covers(self, needed: "Role") -> bool:
        """Each role can do all that the ones before it can, except that rating changes something."""
        return self in (Role.RATE, Role.ADMIN) if needed is Role.RATE else self >= needed


# The weakest role that may use a method on a path.
RequiredRole = Callable[[str, str], Role]

_HEALTH_PATHS = ("/healthz", "/readyz")
_DOCS_PATH = re.compile(r"/docs(/.*)?|/openapi\.json")
_KEY_NAMES = {Role.RATE: "rating", Role.SCORE: "score-only", Role.READ: "read-only", Role.ADMIN: "admin"}


def caller_role(request: Request) -> Role:
    """On a server without keys, every caller is the admin."""
    return Role(request.scope["prefloop.role"])


class AccessMiddleware:
    def __init__(self, app: ASGIApp, *, keys: dict[Role, bytes], required_role: RequiredRole) -> None:
        self.app = app
        self._keys = keys
        self._required_role = required_role

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        try:
            scope["prefloop.role"] = self._admit(scope)
        except PrefloopError as error:
            response = error_response(error)
            if isinstance(error, Unauthorized):
                # A browser answers a Basic challenge by asking for the key, which is how the OpenAPI page signs in.
                scheme = "Basic" if _DOCS_PATH.fullmatch(scope["path"]) else "Bearer"
                response.headers["WWW-Authenticate"] = f'{scheme} realm="Prefloop"'
            return await response(scope, receive, send)
        return await self.app(scope, receive, send)

    def _admit(self, scope: Scope) -> Role:
        headers = Headers(scope=scope)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if not self._keys:
            _refuse_foreign_host(headers)
            _refuse_foreign_origin(headers)
            return Role.ADMIN
        if scheme.lower() != "bearer":
            _refuse_foreign_origin(headers)  # a browser adds Basic credentials to other sites' requests too
        key = _presented_key(scheme.lower(), credentials.strip())
        role = self._role_of(key)
        needed = self._needed(scope.get("method", "GET"), scope["path"])
        if role.covers(needed):
            return role
        if role is not Role.PUBLIC:
            raise Forbidden(f"The {_KEY_NAMES[role]} key cannot do this. Use the {_KEY_NAMES[needed]} key.")
        raise Unauthorized(
            f"{'The key is wrong' if key else 'This server needs a key'}. Send it as `Authorization: Bearer KEY`, "
            "or set PREFLOOP_API_KEY for the client. On the server, `prefloop keys` shows the keys."
        )

    def _needed(self, method: str, path: str) -> Role:
        if path in _HEALTH_PATHS:
            return Role.PUBLIC
        return Role.READ if path == "/metrics" else self._required_role(method, path)

    def _role_of(self, key: bytes) -> Role:
        # Digests are of one length, and every one is compared, so the time taken says nothing about the keys.
        digest = hashlib.sha256(key).digest()
        return max([role for role, known in self._keys.items() if hmac.compare_digest(digest, known)] + [Role.PUBLIC])


def key_digests(settings: ServerSettings) -> dict[Role, bytes]:
    keys = {
        Role.ADMIN: settings.api_key,
        Role.READ: settings.read_key,
        Role.SCORE: settings.score_key,
        Role.RATE: settings.rate_key,
    }
    weaker = "PREFLOOP_READ_KEY, PREFLOOP_SCORE_KEY and PREFLOOP_RATE_KEY"
    digests = {role: hashlib.sha256(key.get_secret_value().encode()).digest() for role, key in keys.items() if key}
    if digests and Role.ADMIN not in digests:
        raise InvalidInput(f"{weaker} need an admin key too. Set PREFLOOP_API_KEY.")
    if len(set(digests.values())) < len(digests):
        raise InvalidInput(f"PREFLOOP_API_KEY, {weaker} must all differ.")
    return digests


def _presented_key(scheme: str, credentials: str) -> bytes:
    if scheme == "basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.encode("latin-1") if scheme == "bearer" else b""


def _refuse_foreign_host(headers: Headers) -> None:
    """A web page can point its own name at 127.0.0.1, but cannot change the Host header that results."""
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        host = None
    if not is_loopback(host):
        raise Forbidden(
            "Without a key, this server answers only as localhost. To reach it by another name, set "
            "PREFLOOP_API_KEY or run `prefloop keys`, and restart it.",
            code="foreign_host",
        )


def _refuse_foreign_origin(headers: Headers) -> None:
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2].lower() != headers.get("host", "?").lower():
        raise Forbidden("Pages on other sites may not call this server.", code="foreign_origin")
