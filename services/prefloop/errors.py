"""One tree of errors. Each message is a sentence for the user, and names the field or row and the remedy."""

from collections.abc import Sequence
from typing import NamedTuple


class Problem(NamedTuple):
    param: str | None
    message: str
    """Without the field's name."""


class PrefloopError(Exception):
    """An expected failure, shown without a traceback. `status` is its HTTP status."""

    code = "error"
    status = 500
    problems: Sequence[Problem] = ()
    """Each objection on its own, where a whole spec or request was checked at once."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        if code is not None:
            self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """Ranks send each other their errors, and a subclass's constructor may not take the finished message."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class InvalidInput(PrefloopError):
    code = "invalid_input"
    status = 422


class SpecError(InvalidInput):
    code = "invalid_spec"


class DataError(InvalidInput):
    code = "invalid_data"


class ModelError(InvalidInput):
    """A model cannot be loaded, or cannot do what is asked of it."""

    code = "invalid_model"


class Unauthorized(PrefloopError):
    code = "unauthorized"
    status = 401


class Forbidden(PrefloopError):
    code = "forbidden"
    status = 403


class NotFound(PrefloopError):
    code = "not_found"
    status = 404


class Conflict(PrefloopError):
    code = "conflict"
    status = 409


class TooLarge(PrefloopError):
    code = "too_large"
    status = 413


class Unavailable(PrefloopError):
    """Something is down or overloaded; the same call may work later."""

    code = "unavailable"
    status = 503


class TrainingError(PrefloopError):
    code = "training_failed"


class OutOfMemory(TrainingError):
    """`token_budget` is the budget in force, or None where a smaller one would not help."""

    code = "out_of_memory"

    def __init__(self, message: str, *, token_budget: int | None = None) -> None:
        super().__init__(message)
        self.token_budget = token_budget
