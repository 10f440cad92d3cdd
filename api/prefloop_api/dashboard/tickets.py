"""Tickets that let a browser download one model version for a minute.

A browser streams a file to disk only by following a link, and a link cannot carry the key's header.
"""

import hmac
import time

from prefloop.serving.settings import ServerSettings

TICKET_SECONDS = 60


def issue_ticket(settings: ServerSettings, model: str, *, seconds: int = TICKET_SECONDS) -> str:
    return _signed(settings, model, str(int(time.time()) + seconds))


def admits(settings: ServerSettings, model: str, ticket: str) -> bool:
    expires = ticket.partition(".")[0]
    genuine = hmac.compare_digest(ticket.encode(), _signed(settings, model, expires).encode())
    return genuine and time.time() < int(expires)


def _signed(settings: ServerSettings, model: str, expires: str) -> str:
    # A key, so that every replica agrees. The weakest that may download, so that a ticket betrays no stronger one.
    key = settings.read_key or settings.api_key
    secret = key.get_secret_value().encode() if key else b""
    return f"{expires}.{hmac.new(secret, f'download {expires} {model}'.encode(), 'sha256').hexdigest()}"
