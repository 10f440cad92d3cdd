"""The link that raters are sent."""

from urllib.parse import urlencode

from prefloop.errors import Conflict
from prefloop.serving.settings import ServerSettings
from prefloop.spec.rounds import RatingLink

RATING_PAGE = "/rate"


def rating_link(settings: ServerSettings, round_id: str) -> RatingLink:
    """A browser sends no fragment to any server, so the key reaches no log."""
    if settings.api_key and not settings.rate_key:
        raise Conflict(
            "This server has no rating key, which raters need. Set PREFLOOP_RATE_KEY to a new secret, and restart the "
            "API. The round is kept.",
            code="no_rating_key",
        )
    key = {"key": settings.rate_key.get_secret_value()} if settings.rate_key else {}
    return RatingLink(path=f"{RATING_PAGE}#{urlencode({'round': round_id} | key)}")
