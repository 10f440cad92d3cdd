"""Reaching a bucket: its time limits, and what its errors mean."""

import errno
import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from prefloop.errors import PrefloopError
from prefloop.storage.base import DamagedFile, StorageError, StorageUnavailable
from prefloop.storage.bucket.credentials import prepare_environment

Result = TypeVar("Result")

_STATUS = re.compile(r"non-2xx status code: (\d{3})([\w ]*)")
_CODE = re.compile(r"(?:<Code>|\(code: )(\w+)[<)]")  # the second is how a deletion fails, within an answer of 200
_REFUSING_CODES = ("AccessDenied", "ExpiredToken", "InvalidToken", "InvalidIdentityToken")
_PASSING_CODES = ("RequestTimeout", "NoSuchUpload")
_DOWN_SECONDS = 2.0
_QUICK, _BULK = (4, 2), (120, 5)  # the seconds that a request may take, and how often obstore makes it again

logger = logging.getLogger(__name__)


class Taken(Exception):
    """The condition of a write did not hold."""


class Missing(FileNotFoundError):
    """From the bucket, and not from this disk."""

    def __init__(self, key: str | None = None) -> None:
        super().__init__(errno.ENOENT, "It is not in the bucket", key)

    def __reduce__(self) -> tuple[object, ...]:
        return Missing, (self.filename,)


class Refused(StorageError):
    """The credentials are wrong, or lack a right."""


class Connection:
    """Once a request has failed, others fail at once until the bucket answers again, since callers may hold locks."""

    def __init__(self, url: str, patience_seconds: float) -> None:
        self.url, self._patience_seconds = url, patience_seconds
        prepare_environment(url)
        self.quick, self.bulk = _client(url, *_QUICK), _client(url, *_BULK)
        self._down_until, self._outage = 0.0, ""
        self._probing = threading.Lock()

    def call(self, request: Callable[[], Result], patience_seconds: float = 0) -> Result:
        """Makes it again through an outage, for as long as this process is patient."""
        patience_seconds = patience_seconds or self._patience_seconds
        began: list[float] = []

        def gives_up(state: RetryCallState) -> bool:
            if not began and patience_seconds and state.outcome:
                logger.warning("%s Waiting up to %g s for it.", state.outcome.exception(), patience_seconds)
            began.append(time.monotonic())  # from the first failure, since a transfer may have run for long
            return began[-1] - began[0] >= patience_seconds

        retry = retry_if_exception_type(StorageUnavailable)
        return Retrying(retry=retry, stop=gives_up, wait=wait_fixed(0.5), reraise=True)(self._once, request)

    def _once(self, request: Callable[[], Result]) -> Result:
        if self._probing.locked() or time.monotonic() < self._down_until:
            if self._probing.acquire(blocking=False):
                threading.Thread(target=self._probe, name="bucket", daemon=True).start()
            raise StorageUnavailable(self._outage)
        return self._translated(request)

    def _probe(self) -> None:
        self._down_until = 0.0
        try:
            with suppress(PrefloopError, Missing):
                self._translated(lambda: self.quick.head("probe"))
        finally:
            self._probing.release()

    def _translated(self, request: Callable[[], Result]) -> Result:
        try:
            return request()
        except (AlreadyExistsError, PreconditionError) as error:
            raise Taken from error
        except (BaseError, FileNotFoundError) as error:
            if getattr(error, "errno", None):  # a file on this disk
                raise
            meaning = _explain(self.url, error)
            if isinstance(meaning, StorageUnavailable):
                self._down_until, self._outage = time.monotonic() + _DOWN_SECONDS, meaning.message
            raise meaning from None  # obstore's message runs to pages


def _client(url: str, timeout_seconds: float, retries: int) -> S3Store:
    try:
        return S3Store.from_url(
            url,
            client_options={"allow_http": True, "connect_timeout": "3s", "timeout": timedelta(seconds=timeout_seconds)},
            retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=timeout_seconds / 2)},
        )
    except (BaseError, ValueError) as error:
        raise StorageError(f"The AWS_* variables for {url} are wrong: {_first_line(error)}") from None


def _explain(url: str, error: Exception) -> Exception:
    text = str(error)
    status, code = _STATUS.search(text), (_CODE.findall(text) or [""])[0]
    if code == "NoSuchBucket":
        return StorageError(
            f"The bucket of {url} does not exist. Create it, or correct PREFLOOP_STORAGE_URL and AWS_ENDPOINT_URL."
        )
    if isinstance(error, FileNotFoundError) and code not in _PASSING_CODES:
        return Missing()
    if "redirect without LOCATION" in text or code in ("PermanentRedirect", "AuthorizationHeaderMalformed"):
        return StorageError(f"The bucket of {url} is in another region. Set AWS_REGION to the bucket's own.")
    if status is None and not code:
        return _explain_silence(url, text)
    number = status[1] if status else "200"
    answer = f"{number} {code or (status[2].strip() if status else '')}"
    if number in ("401", "403") or code in _REFUSING_CODES:
        return Refused(
            f"The bucket of {url} refuses this service ({answer}). Check its AWS_* credentials, and their rights."
        )
    if number == "416":
        return DamagedFile(f"An object in {url} is cut short. Restore it from a backup.")
    if number in ("200", "408", "409", "429") or (number >= "500" and number != "501") or code in _PASSING_CODES:
        return StorageUnavailable(f"The bucket of {url} is not available (it answers {answer}).")
    return StorageError(f"The bucket of {url} refused a request ({answer}). Check AWS_ENDPOINT_URL and AWS_REGION.")


def _explain_silence(url: str, text: str) -> Exception:
    if "invalid list response" in text or "Header missing from response" in text:
        return StorageError(f"What answers for {url} is not an S3 server. Check AWS_ENDPOINT_URL and its port.")
    cause = "it does not answer in time" if "kind: Timeout" in text else "no connection to it can be kept"
    cause = "its certificate is not trusted" if "InvalidCertificate" in text else cause
    cause = "it speaks no TLS, so AWS_ENDPOINT_URL may need http://" if "InvalidContentType" in text else cause
    return StorageUnavailable(f"The bucket of {url} is not available ({cause}).")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
