"""A reward with TRL's signature: is the reply the order as JSON, and nothing else?"""

import json


def order_as_json(completions: list[str], order: list[dict[str, object]], **_: object) -> list[float]:
    """`order` is the column of that name, with one entry for each completion."""
    return [grade(reply, wanted) for reply, wanted in zip(completions, order, strict=True)]


def grade(reply: str, wanted: dict[str, object]) -> float:
    """1 is a pass. A JSON object earns up to half of that for its right fields, so that near misses teach too."""
    try:
        given = json.loads(reply)
    except ValueError:
        return 0.0
    if not isinstance(given, dict):
        return 0.0
    if given == wanted:
        return 1.0
    return 0.1 + 0.4 * sum(given.get(name) == value for name, value in wanted.items()) / len(wanted)
