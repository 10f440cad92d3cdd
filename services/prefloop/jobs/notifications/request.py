"""One try: a signed POST, of whose answer only the status and headers are read."""

import asyncio
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import httpx
from pydantic import SecretStr
from standardwebhooks import Webhook

from prefloop.settings import is_loopback


@dataclass(frozen=True)
class Failure:
    reason: str
    """Holds neither the URL nor any words of the receiver's, which may repeat it."""
    is_final: bool = False
    retry_after_seconds: float = 0


def post(url: str, webhook_id: str, body: str, secret: SecretStr, deadline_seconds: float) -> Failure | None:
    now = datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": "Prefloop",
        "webhook-id": webhook_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret.get_secret_value()).sign(webhook_id, now, body),
    }
    try:
        # httpx's timeouts start anew with each byte, and only a coroutine can be ended at a deadline.
        response = asyncio.run(asyncio.wait_for(_answer(httpx.URL(url), headers, body), deadline_seconds))
    except TimeoutError:
        return Failure(f"The receiver did not answer within {deadline_seconds:g} seconds.")
    except (httpx.HTTPError, OSError) as error:
        return Failure(f"The receiver could not be reached ({type(error).__name__}). Check its address and its TLS.")
    if response.is_success:
        return None
    advice = " No redirect is followed, so name the final URL." if response.is_redirect else ""
    pause = response.headers.get("retry-after", "")
    return Failure(
        f"The receiver answered {response.status_code}.{advice}",
        is_final=response.status_code == httpx.codes.GONE,
        retry_after_seconds=float(pause) if pause.isdecimal() else 0,
    )


async def _answer(url: httpx.URL, headers: dict[str, str], body: str) -> httpx.Response:
    uses_proxy = not is_loopback(url.host)
    async with (
        httpx.AsyncClient(verify=_trusted(), trust_env=uses_proxy, timeout=None, follow_redirects=False) as client,
        client.stream("POST", url, headers=headers, content=body) as response,
    ):
        return response


@cache
def _trusted() -> ssl.SSLContext:
    return httpx.create_ssl_context()
