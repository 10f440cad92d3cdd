"""Where a reply ends: at its first stop token, or at the token that completes a stop string."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from prefloop.rendering.renderer import Renderer

_CONTEXT_TOKENS = 8
"""Decoding from the middle of a reply may garble a character, or drop a space, at the start."""


class End(NamedTuple):
    length: int
    stop: str | None
    """None for a stop token."""


def find_end(
    renderer: Renderer, prompt_ids: Sequence[int], reply_ids: Sequence[int], stop: Sequence[str], checked: int = 0
) -> End | None:
    """The first `checked` tokens are known to hold no end. So a growing reply costs no more as it gets longer."""
    places = range(checked, len(reply_ids))
    token = next((place for place in places if reply_ids[place] in renderer.stop_ids), None)
    if stop:
        # A token has at least one byte.
        start = max(checked - max(len(each.encode()) for each in stop) - _CONTEXT_TOKENS, 0)

        def first_stop(length: int) -> str | None:
            text = renderer.decode_reply(prompt_ids, reply_ids[start:length])
            return min((each for each in stop if each in text), key=text.index, default=None)

        last = len(reply_ids) if token is None else token
        if first_stop(last):
            length = bisect_left(range(last), True, checked + 1, key=lambda length: bool(first_stop(length)))
            return End(length, first_stop(length))
    return None if token is None else End(token + 1, None)
