"""The base of every spec and request body, and the wording of their errors."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from prefloop.errors import InvalidInput, Problem

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,95}"
ALIAS_PATTERN = r"[A-Za-z][A-Za-z0-9._-]{0,63}"
MODEL_REFERENCE = re.compile(rf"({NAME_PATTERN})(?:@(?:([0-9]{{1,9}})|({ALIAS_PATTERN})))?")
"""`name`, `name@version` or `name@alias`, with a group for each of the three parts."""
_PROBLEMS_IN_A_MESSAGE, _PROBLEMS_IN_A_LIST = 5, 100
Validated = TypeVar("Validated", bound=BaseModel)

Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
AliasName = Annotated[str, Field(pattern=f"^{ALIAS_PATTERN}$")]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]


def field_error(field: str, message: str) -> PydanticCustomError:
    """An error that a validator raises about one of its model's fields (a dotted path)."""
    return PydanticCustomError("field_error", "{message}", {"field": field, "message": message})


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among `choices`."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Use one of: {', '.join(choices)}."


class Described(BaseModel):
    """The base of answers and records. A field's docstring is its description."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Strict(BaseModel):
    """Refuses an unknown field with the nearest right name. A field's docstring is its description."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            names = cls._field_names()
            for key in value:
                if key not in names:
                    shown = ascii(key)[1:-1] if isinstance(key, str) else str(key)
                    raise field_error(shown, f"Unknown field. {cls._remedy_for(shown)}")
        return value

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        return suggest(unknown, cls._field_names())

    @classmethod
    def _field_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


def validate(model: type[Validated], values: Any, error_type: type[InvalidInput] = InvalidInput) -> Validated:
    """`values` as a `model`, or an `error_type` that names the fields at fault."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise invalid_input(error.errors(), error_type) from None


def invalid_input(errors: Sequence[Mapping[str, Any]], error_type: type[InvalidInput] = InvalidInput) -> InvalidInput:
    """Pydantic's errors as one of ours."""
    message, param = describe_errors(errors)
    refusal = error_type(message, param=param)
    refusal.problems = [Problem(_path(error) or None, _sentence(error)) for error in errors[:_PROBLEMS_IN_A_LIST]]
    return refusal


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> tuple[str, str | None]:
    """Pydantic's errors as one message, and the dotted path of the first field at fault."""
    problems = [(_path(error), _sentence(error)) for error in errors[:_PROBLEMS_IN_A_MESSAGE]]
    message = " ".join(f"{path}: {sentence}" if path else sentence for path, sentence in problems)
    if len(errors) > len(problems):
        message += f" And {len(errors) - len(problems):,} more."
    return message, problems[0][0] or None


def _path(error: Mapping[str, Any]) -> str:
    # Union branches are tagged `<like this>`: they are no part of what the user wrote.
    parts = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    if error["type"] == "field_error":
        parts.append(error["ctx"]["field"])
    return ".".join(part for part in parts if part)


def _sentence(error: Mapping[str, Any]) -> str:
    if error["type"] == "missing":
        return "This field is required; add it."
    if error["type"] == "model_type":
        return "Write this as a mapping of fields, like {field: value}."
    if error["type"] == "string_pattern_mismatch" and NAME_PATTERN in error["ctx"]["pattern"]:
        return "Use up to 96 letters, digits, dots, dashes and underscores, starting with a letter or digit."
    if error["type"] == "string_pattern_mismatch" and ALIAS_PATTERN in error["ctx"]["pattern"]:
        return "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter."
    return str(error["msg"]).removeprefix("Value error, ").rstrip(".") + ("" if error["msg"].endswith("?") else ".")
