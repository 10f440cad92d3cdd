"""Long texts in a table's cell."""

from prefloop.spec.rows import Prompt, message_text
from prefloop.terminal import clipped


def last_turn(text: Prompt) -> str:
    return text if isinstance(text, str) else "".join(map(message_text, text[-1:]))


def excerpt(text: str, characters: int) -> str:
    return clipped(" ".join(text.split()), characters)
