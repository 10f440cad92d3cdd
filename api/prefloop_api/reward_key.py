"""What the API says when the reward server refuses its key."""

from collections.abc import Iterator
from contextlib import contextmanager

from prefloop.client.transport import BadAnswer
from prefloop.errors import Unauthorized

KEY_REFUSED = "The reward server refuses the API's key. Give both the same PREFLOOP_API_KEY."


@contextmanager
def explaining_refused_key() -> Iterator[None]:
    """Passed on, the refusal would tell the caller that its own key is wrong."""
    try:
        yield
    except Unauthorized as error:
        raise BadAnswer(KEY_REFUSED) from error
