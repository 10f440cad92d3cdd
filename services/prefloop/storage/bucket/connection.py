"""Reaching a bucket: its credentials, its time limits, and what its errors mean."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from dotenv import dotenv_values
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from prefloop.errors import PrefloopError
from prefloop.storage.base import StorageError, StorageUnavailable

Result = TypeVar("Result")

# Without one of these, obstore would ask the cloud's metadata service, and wait long where there is none.
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
)
_COMPANIONS = {
    "AWS_ACCESS_KEY_ID": "AWS_SECRET_ACCESS_KEY",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "AWS_ROLE_ARN",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
}
_STATUS = re.compile(r"non-2xx status code: (\d{3})([\w ]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_PASSING_CODES = ("RequestTimeout", "NoSuchUpload")
_DOWN_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Taken(Exception):
    """The condition of a write did not hold."""


class Connection:
    """Once a request has failed, others fail at once until the bucket answers again, since callers may hold locks."""

    def __init__(self, url: str, patience_seconds: float) -> None:
        self.url, self._patience_seconds = url, patience_seconds
        for name, value in dotenv_values(".env").items():  # obstore reads only the environment
            if name.startswith("AWS_") and value:
                os.environ.setdefault(name, value)
        _require_credentials(url)
        self.quick, self.bulk = _client(url, timeout_seconds=4, retries=2), _client(url, timeout_seconds=120, retries=5)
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
        with suppress(PrefloopError, FileNotFoundError):
            self._translated(lambda: self.quick.head("probe"))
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


def _require_credentials(url: str) -> None:
    given = next((name for name in _CREDENTIALS if os.environ.get(name)), None)
    if given is None:
        raise StorageError(
            f"There are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this "
            "service a role as docs/storage.md describes."
        )
    if (companion := _COMPANIONS.get(given)) and not os.environ.get(companion):
        raise StorageError(f"The credentials for {url} are not complete: {given} is set, and {companion} is not.")


def _client(url: str, *, timeout_seconds: float, retries: int) -> S3Store:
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
        return FileNotFoundError(2, "It is not in the bucket")
    if "redirect" in _first_line(error).lower() or code in ("PermanentRedirect", "AuthorizationHeaderMalformed"):
        return StorageError(f"The bucket of {url} is in another region. Set AWS_REGION to the bucket's own.")
    if status is None:
        cause = "it does not answer in time" if "kind: Timeout" in text else "no connection to it can be kept"
        cause = "its certificate is not trusted" if "InvalidCertificate" in text else cause
        return StorageUnavailable(f"The bucket of {url} is not available ({cause}).")
    answer = f"{status[1]} {code or status[2].strip()}"
    if status[1] in ("401", "403"):
        return StorageError(
            f"The bucket of {url} refuses this service ({answer}). Check its AWS_* credentials, and their rights."
        )
    if status[1] in ("408", "409", "429") or status[1] >= "500" or code in _PASSING_CODES:
        return StorageUnavailable(f"The bucket of {url} is not available (it answers {answer}).")
    return StorageError(f"The bucket of {url} refused a request ({answer}). Check AWS_ENDPOINT_URL and AWS_REGION.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
