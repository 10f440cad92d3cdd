"""Refuses requests that are too large or cannot be represented, before a route sees them.

FastAPI's `max_body_size` will not do: it answers in plain text, outside the error envelope.
"""

from collections.abc import Mapping

from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prefloop.errors import InvalidInput, TooLarge
from prefloop.serving.errors import error_response


def _check_json(body: bytes) -> None:
    """Unlike `json.loads`, this refuses lone surrogates, and stops cleanly at deep nesting and endless numbers."""
    try:
        from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidInput(f"The body is not valid UTF-8 JSON: {error}.", code="invalid_json") from error


class LimitsMiddleware:
    def __init__(self, app: ASGIApp, *, max_body_bytes: int, path_limits: Mapping[str, int]) -> None:
        self.app = app
        self._max_body_bytes = max_body_bytes
        self._path_limits = path_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        siblings_limit = self._path_limits.get(f"{scope['path'].rpartition('/')[0]}/*", self._max_body_bytes)
        limit = self._path_limits.get(scope["path"], siblings_limit)
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > limit):
            return await error_response(_too_large(limit))(scope, receive, send)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return await error_response(InvalidInput("The URL holds a NUL character. Remove it."))(scope, receive, send)
        is_json = headers.get("content-type", "").partition(";")[0].strip().lower().endswith("json")
        body = _CheckedBody(receive, min(limit, self._max_body_bytes) if is_json else limit, is_json=is_json)
        return await self.app(scope, body.receive, send)


class _CheckedBody:
    """Counts a body as it arrives, since a chunked one declares no length."""

    def __init__(self, receive: Receive, limit: int, *, is_json: bool) -> None:
        self._receive = receive
        self._limit = limit
        self._is_json = is_json
        self._size = 0
        self._chunks: list[bytes] = []

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] != "http.request":
            return message
        self._size += len(chunk := message.get("body", b""))
        if self._size > self._limit:
            raise _too_large(self._limit)
        if self._is_json:
            self._chunks.append(chunk)
            if self._size and not message.get("more_body"):
                chunks, self._chunks = self._chunks, []
                _check_json(b"".join(chunks))
        return message


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request is larger than this server's limit of {limit:,} bytes. Shorten or split it.")
