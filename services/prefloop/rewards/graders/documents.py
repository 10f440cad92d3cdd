"""In the child: whether a reply is JSON that meets a schema."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from prefloop.spec.json_schemas import validator

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)```", re.DOTALL | re.IGNORECASE)


def load(schema: dict[str, Any]) -> Callable[[str, list[str]], float]:
    checker = validator(schema)

    def grade(text: str, answers: list[str]) -> float:
        fenced = _FENCED.fullmatch(text.strip())
        try:
            document = json.loads(fenced[1] if fenced else text, parse_constant=_finite, parse_float=_finite)
            return float(checker.is_valid(document))
        except (ValueError, RecursionError, ArithmeticError):
            return 0.0

    return grade


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is no JSON number.")
    return number
