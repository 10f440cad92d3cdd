"""Reaching a server: its address and key, calls with retries, and its errors raised as `prefloop.errors`."""

import random
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import PydanticSerializationError, to_json
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from prefloop import errors
from prefloop.keys import Keys
from prefloop.settings import Settings, is_loopback

Answer = TypeVar("Answer", bound=BaseModel)

# Under httpx's own name, the API would take this for release 1's client, and keep later kinds of job from it.
_USER_AGENT = b"prefloop"
_BUSY_STATUSES = (408, 429, 502, 503, 504)
_NO_QUOTA = "insufficient_quota"  # OpenAI sends it with a 429, though no wait will help
_SHORTEST_SECRET = 8
_BY_CODE = {kind.code: kind for kind in (errors.SpecError, errors.DataError, errors.ModelError)}
_BY_STATUS: dict[int, type[errors.PrefloopError]] = {
    kind.status: kind
    for kind in (
        errors.Unauthorized,
        errors.Forbidden,
        errors.NotFound,
        errors.Conflict,
        errors.TooLarge,
        errors.InvalidInput,
    )
}
_BY_STATUS[400] = errors.InvalidInput  # OpenAI's status for it


class ClientSettings(Settings):
    url: str = Field("http://127.0.0.1:8000", description="Where the API is reached.")
    reward_model: str | None = Field(None, description="The model that the verl function scores with.")
    _local_key: str | None = None

    def _adopt(self, keys: Keys) -> None:
        self._local_key = keys.admin

    def key_for(self, url: str) -> str | None:
        """PREFLOOP_API_KEY, or else this machine's generated key, which is never sent to another machine."""
        if self.api_key:
            return self.api_key.get_secret_value()
        try:
            return self._local_key if is_loopback(urlsplit(url).hostname) else None
        except ValueError:
            return None


class NoAnswer(errors.Unavailable):
    """The server is down, or says that it is `busy`. `delivered` is false where the request cannot have reached it."""

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        delivered: bool = True,
        busy: bool = False,
        retry_after_seconds: float = 0,
    ) -> None:
        super().__init__(message, code=code)
        self.delivered = delivered
        self.busy = busy
        self.retry_after_seconds = retry_after_seconds


class BadAnswer(errors.PrefloopError):
    """Something answered, but not as a Prefloop server does."""

    code = "bad_answer"
    status = 502


class Transport:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        *,
        name: str,
        timeout_seconds: float,
        retries: int,
        connections: int = 100,
        is_ours: bool = True,
    ) -> None:
        address = _parse_url(url, name)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._name = name
        self._retries = retries
        self._key = (api_key or "").strip()
        self._remedy = "Check the address, or start it with `prefloop up`." if is_ours else "Check the address."
        if api_key and not api_key.isprintable():
            raise errors.InvalidInput("The key holds a line break or a control character. Check PREFLOOP_API_KEY.")
        key = {b"Authorization": f"Bearer {api_key.strip()}".encode()} if api_key else {}
        self._http = httpx.Client(
            base_url=address,
            headers={b"User-Agent": _USER_AGENT} | key,
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, 10)),
            limits=httpx.Limits(max_connections=connections, max_keepalive_connections=connections),
            verify=address.scheme == "https",  # loading certificates is slow, and no redirect is ever followed
            trust_env=not is_loopback(address.host),  # a proxy cannot reach this machine's own ports
        )

    def call(self, method: str, path: str, answer: type[Answer], **options: Any) -> Answer:
        response = self.send(method, path, **options)
        try:
            return answer.model_validate_json(response.content)
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadAnswer(
                f"The {self._name} at {self.url} gave an answer that cannot be used "
                f"({'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}). Check the address."
            ) from error

    def send(self, method: str, path: str, *, repeatable: bool = True, **options: Any) -> httpx.Response:
        """A request that is not `repeatable` is sent again only if it is known not to have arrived."""
        retry = retry_if_exception(lambda error: isinstance(error, NoAnswer) and (repeatable or not error.delivered))
        retrying = Retrying(retry=retry, stop=stop_after_attempt(self._retries + 1), wait=backoff_seconds, reraise=True)
        return retrying(self._send_once, method, path, **options)

    @contextmanager
    def stream(
        self, path: str, params: Mapping[str, Any] | None = None, *, body: Any = None
    ) -> Iterator[httpx.Response]:
        """A GET, or the POST of a `body`, whose answer is read by the caller."""
        response = self.send("GET" if body is None else "POST", path, params=params, body=body, stream=True)
        with closing(response), self._network_errors():
            yield response

    def close(self) -> None:
        self._http.close()

    def _send_once(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        **options: Any,
    ) -> httpx.Response:
        if body is not None:
            options["content"] = _as_json(body)
            headers = {**(headers or {}), "Content-Type": "application/json"}
        params = {name: value for name, value in (params or {}).items() if value is not None}
        request = self._http.build_request(method, path, params=params, headers=headers, **options)
        with self._network_errors():
            response = self._http.send(request, stream=stream)
            if not response.is_success:
                response.read()
                raise self._refusal(response)
        return response

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout) as error:
            raise NoAnswer(
                f"The {self._name} at {self.url} cannot be reached ({error}). {self._remedy}", delivered=False
            ) from error
        except httpx.TimeoutException as error:
            raise NoAnswer(f"The {self._name} at {self.url} did not answer in time.") from error
        except httpx.RequestError as error:
            raise NoAnswer(f"The connection to the {self._name} at {self.url} broke ({error}).") from error

    def _refusal(self, response: httpx.Response) -> errors.PrefloopError:
        status, wait = response.status_code, _retry_after_seconds(response.headers)
        try:
            detail = response.json()["error"]
            message, param = self._without_key(str(detail["message"])), detail.get("param")
            # Other servers give no code, or the status as one.
            code = next((each for each in (detail.get("code"), detail.get("type")) if isinstance(each, str)), "")
        except (ValueError, KeyError, TypeError):
            code, param, body = "", None, self._without_key(response.text)[:200].strip()
            message = f"The {self._name} at {self.url} answered {status}: {body or 'no body'}"
        if (status in _BUSY_STATUSES or (status >= 500 and wait)) and code != _NO_QUOTA:
            return NoAnswer(message, code=code or None, busy=True, retry_after_seconds=wait)
        kind = _BY_CODE.get(code) or _BY_STATUS.get(status, errors.PrefloopError)
        error = kind(message, param=param, code=code or None)
        error.status = status
        return error

    def _without_key(self, text: str) -> str:
        """Some servers quote the key that they refuse."""
        return text.replace(self._key, "[redacted]") if len(self._key) >= _SHORTEST_SECRET else text


def _retry_after_seconds(headers: httpx.Headers) -> float:
    """A date is counted from the answer's own, since the two clocks may differ."""
    asked = headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", asked):
        return float(asked)
    with suppress(ValueError, OverflowError):
        until, now = parsedate_tz(asked), parsedate_tz(headers.get("Date", ""))
        if until:
            return max(0, mktime_tz(until) - (mktime_tz(now) if now else time.time()))
    return 0


def path(*segments: str) -> str:
    """A route under /v1. Each segment stays one segment, whatever it holds."""
    for segment in segments:
        if not segment.strip("."):  # a URL would resolve it to another route
            raise errors.NotFound(f"Nothing is named {segment!r}.")
    return "/v1/" + "/".join(quote(segment, safe="@", errors="replace") for segment in segments)


def backoff_seconds(state: RetryCallState, longest: float = 30) -> float:
    """Doubling, or what the server asked for, with jitter so that clients that failed together return apart."""
    asked_for = getattr(state.outcome and state.outcome.exception(), "retry_after_seconds", 0)
    return min(longest, wait_exponential(multiplier=0.25, min=asked_for)(state) * random.uniform(1, 1.25))


def _as_json(body: Any) -> bytes:
    """As UTF-8, which is a third of the size of `json`'s escapes."""
    try:
        return to_json(body)
    except PydanticSerializationError as error:
        raise errors.InvalidInput(f"The request is not valid UTF-8 JSON: {error}.", code="invalid_json") from error


def _parse_url(url: str, name: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise errors.InvalidInput(f"The {name}'s address is not a URL. Write it like http://host:8000.")
    return address
